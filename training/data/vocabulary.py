"""Which ids, terms and attribute values have their own vector, and their rows in the shared embedding table."""

import itertools
import json
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types.base import State
from coclick.utils.arrow import Column, Index, chunks_of, hash_bucket, hash_buckets, split_by_key, to_floats

NUMBER_BUCKETS = 16


@dataclass(frozen=True)
class FieldValues:
    """The values of an id or a category that have a row, and the day (as an ordinal) on which each was last seen."""

    index: Index
    last_seen: np.ndarray


def input_field(column: str) -> str:
    """The field of a declared feature's tokens."""
    return f"inputs/{column}"


class Vocabulary:
    """Row 0 is padding. Then each field has one row for all its unknown values, followed by those of its known ones.

    Fields are `item`, `user`, `term`, attributes such as `item_categories/brand` and `user_numbers/age`, and declared
    features such as `inputs/request_device`. A field in `buckets` lists no values: they are hashed into that many rows.
    `states` has the declared features' fitted encoders, and `days` the newest days trained on, as ordinals.
    """

    def __init__(
        self,
        known: dict[str, FieldValues],
        edges: dict[str, list[float]],
        buckets: dict[str, int] | None = None,
        states: dict[str, State] | None = None,
        days: list[int] | None = None,
    ) -> None:
        self.known = {name: FieldValues(Index([]), np.empty(0, np.int64)) for name in ("item", "user", "term")} | known
        self.edges, self.buckets = edges, buckets or {}
        self.states, self.days = states or {}, days or []
        sizes = {name: len(field.index) for name, field in self.known.items()}
        sizes |= {name: len(edges) + 1 for name, edges in self.edges.items()}
        self.sizes = dict(sorted((sizes | self.buckets).items()))
        *starts, self.rows = itertools.accumulate((size + 1 for size in self.sizes.values()), initial=1)
        self.unknown = dict(zip(self.sizes, starts, strict=True))

    def rows_of(self, field: str, values: Column) -> np.ndarray:
        if field in self.buckets:
            return self.unknown[field] + 1 + hash_buckets(values, self.buckets[field])
        if field in self.known:
            return self.unknown[field] + 1 + self.known[field].index.find(values)
        numbers = to_floats(values)
        buckets = np.searchsorted(self.edges[field], numbers, side="right")
        return self.unknown[field] + np.where(np.isnan(numbers), 0, 1 + buckets)

    def row_of(self, field: str, value: Any) -> int:
        """The same for one value of a request."""
        if value is None or value != value:
            return self.unknown[field]
        if field in self.buckets:
            return self.unknown[field] + 1 + hash_bucket(value, self.buckets[field])
        if field in self.known:
            return self.unknown[field] + 1 + self.known[field].index.rows_by_value.get(value, -1)
        return self.unknown[field] + 1 + bisect_right(self.edges[field], value)

    def fields_of(self, entity: str) -> list[str]:
        return [entity, *(name for name in self.sizes if name.startswith(f"{entity}_"))]

    def bags(self, entity: str, table: pa.Table) -> np.ndarray:
        """For each item or user, the rows whose sum is its vector: its id's, then its attributes'."""
        columns = {field: index for index, field in enumerate(self.fields_of(entity))}
        bags = np.tile(np.array([self.unknown[field] for field in columns], np.int32), (len(table), 1))
        bags[:, 0] = self.rows_of(entity, table[f"{entity}_id"])
        if entity in self.buckets:
            # An id with no impressions would hash to another id's vector, or to an untrained one.
            bags[~(to_floats(table[f"{entity}_impressions"]) > 0), 0] = self.unknown[entity]
        for column in {field.partition("/")[0] for field in columns} - {entity}:
            first = 0
            for maps in chunks_of(table[column]):
                for key, (rows, values) in split_by_key(maps).items():
                    if (field := f"{column}/{key}") in columns:
                        bags[first + rows, columns[field]] = self.rows_of(field, values)
                first += len(maps)
        return bags

    def map_rows(self, parent: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index in `parent`, and whether it is new. A new row maps to its field's unknown row, or to 0."""
        rows, new = np.zeros(self.rows, np.int64), np.ones(self.rows, bool)
        new[0] = False
        for field in self.sizes.keys() & parent.sizes.keys():
            span = slice(self.unknown[field], self.unknown[field] + 1 + self.sizes[field])
            if field in self.known and field not in self.buckets:
                indices = np.append([-1], parent.known[field].index.find(self.known[field].index.values))
            else:
                indices = np.arange(-1, self.sizes[field])
            rows[span], new[span] = parent.unknown[field] + 1 + indices, np.append(False, indices[1:] < 0)
        return rows, new

    def save(self, path: Path) -> None:
        known = {
            name: {"values": field.index.values.to_pylist(), "last_seen": field.last_seen.tolist()}
            for name, field in self.known.items()
        }
        saved = {"words": known, "edges": self.edges, "buckets": self.buckets, "states": self.states, "days": self.days}
        path.write_text(json.dumps(saved, default=np.ndarray.tolist), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Vocabulary:
        saved = json.loads(path.read_bytes())
        known = {
            name: FieldValues(Index(field["values"]), np.array(field["last_seen"], np.int64))
            for name, field in saved["words"].items()
        }
        states = {
            column: {name: np.array(values) for name, values in state.items()}
            for column, state in saved.get("states", {}).items()
        }
        return cls(known, saved["edges"], saved.get("buckets"), states, saved.get("days"))
