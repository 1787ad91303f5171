"""Fits the inputs' encoders, as part of the pass that chooses the vocabulary."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from coclick.feature_types import feature_type
from coclick.feature_types.base import State
from coclick.spec.features import Feature
from coclick.spec.schemas import arrow_type
from coclick.training.data.vocabulary import input_field
from coclick.training.inputs.columns import TableColumns
from coclick.utils.arrow import as_array, list_lengths


class InputFitter:
    def __init__(self, features: list[Feature], inherited: dict[str, State]) -> None:
        declared = [each for each in features if each.source != "time"]
        # A state stays as it is once weights depend on it, which they do not if it was fitted on no values.
        self.kept = {column: state for column, state in inherited.items() if state["count"]}
        self.with_tokens = [each for each in declared if feature_type(each.type).max_tokens]
        self.unfitted = [
            each for each in declared if feature_type(each.type).blocks(each) and each.column not in self.kept
        ]
        self.samples: dict[str, list[tuple[pa.Array, np.ndarray]]] = defaultdict(list)

    def columns(self, of_items: bool) -> list[str]:
        return [each.column for each in self.with_tokens + self.unfitted if (each.entity == "item") == of_items]

    def tokens(self, table: pa.Table | pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
        """Each vocabulary field, and its tokens in a table of samples or items."""
        columns = TableColumns(table)
        for feature in (each for each in self.with_tokens if each.column in columns.names):
            yield input_field(feature.column), feature_type(feature.type).tokens(columns.values(feature))[0]

    def sample(self, table: pa.Table | pa.RecordBatch, times: np.ndarray, share: float) -> None:
        """Draw this share of each feature's sample from the table, whose rows are of these epoch milliseconds."""
        columns, random = TableColumns(table), np.random.default_rng(0)
        for feature in (each for each in self.unfitted if each.column in columns.names):
            values = columns.values(feature)
            repeats = list_lengths(as_array(table["item_ids"])) if feature.entity == "impression" else 1
            given = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
            drawn = random.permutation(given)[: int(share * feature_type(feature.type).fit_size) + 1]
            self.samples[feature.column].append((values.take(drawn), times.repeat(repeats)[drawn]))

    def states(self) -> dict[str, State]:
        states = dict(self.kept)
        for feature in self.unfitted:
            empty = pa.array([], arrow_type(feature.sql_type)), np.empty(0, np.int64)
            values, times = zip(empty, *self.samples[feature.column], strict=True)
            sample = pa.concat_arrays(values)
            state = feature_type(feature.type).fit(sample, feature, np.concatenate(times))
            states[feature.column] = state | {"count": np.array(len(sample))}
        return states
