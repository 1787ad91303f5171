"""Encodes a model's inputs with their types' encoders, and lays their dense values out side by side.

A page's dense values are the clock's, then those of the request's and the user's features. A row's are those of the
impression's and the item's features, then the item's content, then that content's likeness to the history.
"""

from collections import defaultdict
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np

from coclick.feature_types import feature_type
from coclick.feature_types._rows import Rows
from coclick.feature_types.base import LIMIT, PER_ITEM
from coclick.spec.features import Feature
from coclick.spec.schemas import arrow_type
from coclick.training.arrays import Encoded
from coclick.training.data.vocabulary import Vocabulary, input_field
from coclick.training.inputs.clock import Clock
from coclick.training.inputs.columns import Columns, TableColumns

# The dense values that say how like the clicks an item is, for each of its content features.
LIKENESSES = 3


class Group:
    """Features of one type, whose dense values are computed together. The last ones say which features are present."""

    def __init__(self, features: list[Feature], vocabulary: Vocabulary) -> None:
        self.features, self.type = features, feature_type(features[0].type)
        self.statistics = np.concatenate([vocabulary.states[each.column]["statistics"] for each in features])
        widths = np.array([[*self.type.blocks(each), 1] for each in features])
        self.firsts = widths[:, 0].cumsum() - widths[:, 0]
        self.owners = [owner for block in widths.T for owner in np.repeat([each.column for each in features], block)]

    def __call__(self, numbers: dict[str, np.ndarray], rows: Rows, columns: Columns | None) -> list[np.ndarray]:
        matrix = np.concatenate([numbers[each.column] for each in self.features], axis=1)
        if isinstance(columns, TableColumns):
            given = zip(self.firsts.tolist(), map(columns.references, self.features), strict=True)
            rows = replace(rows, references={first: values for first, values in given if values})
        return [*self.type.dense(matrix, self.statistics, rows), ~np.isnan(matrix[:, self.firsts])]


class Level:
    """The features that have a value for each page, for each shown item, or for each item of the catalog."""

    def __init__(self, features: list[Feature], vocabulary: Vocabulary) -> None:
        self.vocabulary, by_type = vocabulary, defaultdict(list)
        self.with_tokens = [each for each in features if feature_type(each.type).max_tokens]
        self.with_numbers = [each for each in features if feature_type(each.type).blocks(each)]
        for feature in self.with_numbers:
            by_type[feature.type].append(feature)
        self.groups = [Group(members, vocabulary) for members in by_type.values()]
        # The feature that each dense value belongs to.
        self.owners = [str(owner) for group in self.groups for owner in group.owners]

    def encode(self, columns: Columns, rows: Rows, numbers: dict[str, np.ndarray]) -> Encoded:
        """`numbers` has those features' that are not to be read from the columns."""
        dense = np.zeros((len(rows.times), 0), np.float32)
        if self.groups:
            # Missing values are NaN throughout, and extreme ones overflow. Both are dealt with at the end.
            with np.errstate(all="ignore"):
                numbers = numbers | self.read(
                    columns, [each for each in self.with_numbers if each.column not in numbers]
                )
                blocks = [block for group in self.groups for block in group(numbers, rows, columns)]
                dense = np.concatenate(blocks, axis=1, dtype=np.float32)
                dense = np.where(dense == dense, dense.clip(-LIMIT, LIMIT), 0)
        return Encoded(dense, {each.column: columns.token_rows(each, self.vocabulary) for each in self.with_tokens})

    def read(self, columns: Columns, features: list[Feature]) -> dict[str, np.ndarray]:
        return {each.column: columns.numbers(each, self.vocabulary.states[each.column]) for each in features}


class InputEncoder:
    def __init__(self, features: list[Feature], vocabulary: Vocabulary, timezone: ZoneInfo) -> None:
        self.features, declared = features, [each for each in features if each.source != "time"]
        self.clock = Clock([each for each in features if each.source == "time"], timezone, vocabulary.days)
        content = [each for each in declared if each.entity == "item" and _is_content(each)]
        self.page = Level([each for each in declared if each.entity not in PER_ITEM], vocabulary)
        self.row = Level([each for each in declared if each.entity in PER_ITEM and each not in content], vocabulary)
        self.content = Level(content, vocabulary)
        self.item_numbers = [each for each in self.row.with_numbers if each.entity == "item"]

        self.item_columns = [each.column for each in declared if each.entity == "item"]
        self.page_columns = [each.column for each in declared if each.entity != "item"]
        self.page_columns += [each.reference_column for each in declared if each.reference_column]
        self.types = {each.column: arrow_type(each.sql_type) for each in declared}
        self.fields = [each.column for each in declared if each.is_field]
        with_tokens = (*self.page.with_tokens, *self.row.with_tokens, *self.content.with_tokens)
        self.token_counts = {each.column: vocabulary.sizes[input_field(each.column)] for each in with_tokens}
        self.missing_rows = {each.column: vocabulary.unknown[input_field(each.column)] for each in with_tokens}

        self.vector_slices = [self._first_block(each) for each in self.content.with_numbers]
        compared = (*self.content.with_tokens, *self.content.with_numbers)
        self.page_owners = self.clock.owners + self.page.owners
        self.row_owners = self.row.owners + self.content.owners
        self.row_owners += [each.column for each in compared for _ in range(LIKENESSES)]

    def encode_items(self, columns: TableColumns) -> tuple[Encoded, dict[str, np.ndarray]]:
        """The items' content, and those of their numbers whose encoding depends on the page or its time."""
        content = self.content.encode(columns, Rows(np.zeros(len(columns.table), np.int64)), {})
        return content, self.row.read(columns, self.item_numbers)

    def encode_pages(
        self, columns: Columns, times: np.ndarray, sizes: np.ndarray, item_numbers: dict[str, np.ndarray]
    ) -> tuple[Encoded, Encoded]:
        """For each page, and for each shown item. `times` are in epoch milliseconds."""
        page, clock = self.page.encode(columns, Rows(times), {}), self.clock(times)
        page = Encoded(np.concatenate([clock, page.dense], axis=1) if self.page.groups else clock, page.tokens)
        return page, self.row.encode(columns, Rows(times.repeat(sizes), sizes), item_numbers)

    def _first_block(self, feature: Feature) -> slice:
        first = self.content.owners.index(feature.column)
        return slice(first, first + feature_type(feature.type).blocks(feature)[0])

    def field_needs(self) -> list[np.ndarray]:
        """For a page's and for a row's dense values: [fields, W], 1 where the value is missing without the field."""
        needs = {each.column: {each.column, *(key.replace(".", "_") for key in each.by)} for each in self.features}
        return [
            np.array([[field in needs[owner] for owner in owners] for field in self.fields], np.float32)
            for owners in (self.page_owners, self.row_owners)
        ]


def _is_content(feature: Feature) -> bool:
    kind = feature_type(feature.type)
    return kind.is_content or not kind.blocks(feature)
