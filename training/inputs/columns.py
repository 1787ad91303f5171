"""Where features' values come from: a table of samples or items, or a request."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types import feature_type
from coclick.feature_types.base import State
from coclick.spec.features import Feature
from coclick.spec.schemas import arrow_type
from coclick.training.data.vocabulary import Vocabulary, input_field
from coclick.utils.arrow import as_array, list_lengths, pad_sequences, to_floats


class TableColumns:
    """A column that the table lacks is missing in every row."""

    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        self.table, self.names = table, set(table.column_names)

    def values(self, feature: Feature) -> pa.Array:
        """One for each row of the table, or for each shown item if the feature is an impression's."""
        is_present = feature.column in self.names
        column = as_array(self.table[feature.column]) if is_present else pa.nulls(len(self.table))
        column = column.cast(arrow_type(feature.sample_type))
        if feature.entity != "impression":
            return column
        sizes = list_lengths(as_array(self.table["item_ids"]))
        is_complete = list_lengths(column) == sizes
        if is_complete.all():
            return column.flatten()
        is_given = is_complete.repeat(sizes)
        return column.filter(is_complete).flatten().take(pa.array(is_given.cumsum() - 1, mask=~is_given))

    def numbers(self, feature: Feature, state: State) -> np.ndarray:
        return feature_type(feature.type).read(self.values(feature), state)

    def token_rows(self, feature: Feature, vocabulary: Vocabulary) -> np.ndarray:
        """[N, tokens] rows of the embedding table. A value with no tokens has its field's row for the unknown."""
        kind, field = feature_type(feature.type), input_field(feature.column)
        tokens, sizes = kind.tokens(self.values(feature))
        rows = pad_sequences(vocabulary.rows_of(field, tokens).astype(np.int32), sizes, kind.max_tokens)
        rows[sizes == 0, 0] = vocabulary.unknown[field]
        return rows

    def references(self, feature: Feature) -> tuple[np.ndarray, np.ndarray] | None:
        if feature.reference_column not in self.names:
            return None
        lists = as_array(self.table[feature.reference_column])
        return to_floats(lists.flatten()), list_lengths(lists)


class RequestColumns:
    """One page's values, as Python gives them. An item's value is compared with those of all the items sent."""

    def __init__(self, values: Mapping[str, Any], items: int, types: Mapping[str, pa.DataType]) -> None:
        self.given, self.items, self.types = values, items, types

    def token_rows(self, feature: Feature, vocabulary: Vocabulary) -> np.ndarray:
        kind, field = feature_type(feature.type), input_field(feature.column)
        rows = [
            [vocabulary.row_of(field, token) for token in tokens[: kind.max_tokens] or [None]]
            for tokens in kind.request_tokens(self._listed(feature), self.types[feature.column])
        ]
        return np.array(list(zip_longest(*rows, fillvalue=0)), np.int32).T

    def numbers(self, feature: Feature, state: State) -> np.ndarray:
        count = self.items if feature.entity == "impression" else 1
        if self.given.get(feature.column) is None:
            return np.full((count, len(state["statistics"])), np.nan, np.float32)
        numbers = feature_type(feature.type).read_request(self._listed(feature), state, self.types[feature.column])
        return numbers if len(numbers) == count else numbers.repeat(count, axis=0)

    def references(self, feature: Feature) -> None:
        return None

    def _listed(self, feature: Feature) -> Any:
        value = self.given.get(feature.column)
        if feature.entity == "impression":
            return [None] * self.items if value is None else value
        return value if isinstance(value, np.ndarray) and value.ndim == 2 else [value]


type Columns = TableColumns | RequestColumns
