"""A request's counters. Those by user come with the user's row, and the others are held in memory."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types import feature_type
from coclick.online.feast_encoding import decode_entries
from coclick.serving.item_index import ItemIndex
from coclick.serving.new_items import NewItems
from coclick.spec.features import KEY_SEPARATOR, Feature

# It stands for a missing part of a key. It is not a character, so no stored key has it.
MISSING = "\uffff"


class CounterTable:
    def __init__(self, keys: Iterable[str], counters: np.ndarray) -> None:
        """`counters` has a row for each key, and then one of NaN."""
        self._rows = {key: row for row, key in enumerate(keys)}
        self._counters = counters

    def __call__(self, keys: list[str]) -> np.ndarray:
        """A row for each key, which is NaN if the key has no counter."""
        return self._counters.take(np.fromiter(map(self._rows.get, keys, repeat(-1)), np.intp, len(keys)), axis=0)


class Counters:
    def __init__(self, features: list[Feature], tables: Mapping[str, pa.Table], items: ItemIndex) -> None:
        self.features, self._items = [feature for feature in features if feature.by], items
        self._tables = {}
        for counter in (each for each in self.features if not each.is_by_user):
            table = tables.get(counter.name)
            keys, values = (
                (table["key"].to_pylist(), table["counter"].combine_chunks().flatten()) if table else ([], [])
            )
            rows = np.append(values, [np.nan] * len(counter.labels)).reshape(-1, len(counter.labels))
            self._tables[counter.name] = CounterTable(keys, rows)
        self._parts = {part for counter in self.features for part in counter.key_parts}
        # The request fields that are parts of keys.
        self.fields = [each for each in features if each.is_field and f"{each.entity}.{each.name}" in self._parts]

    def request_keys(self, query: str | None, fields: Mapping[str, Any], local_time: datetime) -> dict[str, str]:
        """The parts of keys that the request gives."""
        parts = {f"request.{field.name}": fields.get(field.column) for field in self.fields}
        parts |= {"request.hour": str(local_time.hour), "request.weekday": str(local_time.isoweekday())}
        parts["query"] = query and feature_type("categorical").coerce(query)
        return {part: value for part, value in parts.items() if value and part in self._parts}

    def read(
        self, user: dict[str, Any], request_keys: Mapping[str, str], item_ids: list[str], new_items: NewItems
    ) -> dict[str, np.ndarray]:
        """By column: a row for each item, or one row if no part of the key is the item's."""
        parts: dict[str, Any] = {}
        for part in self._parts:
            entity, _, name = part.partition(".")
            if entity == "item_id":
                parts[part] = item_ids
            elif entity == "item":
                values = self._items.categories(name, item_ids)
                parts[part] = [value or MISSING for value in new_items.categories(name, item_ids, values)]
            else:
                given = (user.get("user_categories") or {}).get(name) if entity == "user" else request_keys.get(part)
                parts[part] = [given or MISSING] * max(len(item_ids), 1)
        counters = {}
        for counter in self.features:
            columns = [parts[part] for part in counter.key_parts] or [[""]]
            if counter.entity == "request":
                keys = [KEY_SEPARATOR.join([column[0] for column in columns])]
            else:
                keys = list(map(KEY_SEPARATOR.join, zip(*columns, strict=False))) if columns[1:] else columns[0]
            if not (table := self._tables.get(counter.name)):
                entries = decode_entries(user.get(counter.counter_table, b""), set(keys))
                table = CounterTable(entries, np.array([*entries.values(), [np.nan] * len(counter.labels)]))
            counters[counter.column] = table(keys)
        return counters
