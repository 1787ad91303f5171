"""What a type defines. It reaches a model as tokens, which have learned vectors, as dense values, or as both.

Shapes: N values, K numbers in a value.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from coclick.feature_types._rows import Rows

if TYPE_CHECKING:
    from coclick.spec.features import Feature

# What fit() learned from the training samples. It is saved with the model.
type State = dict[str, np.ndarray]
# Dense values are scaled to about 1, and cut off here.
LIMIT = 5.0
# The entities that have a value for each shown item. The others have one for a page.
PER_ITEM = ("impression", "item")


class FeatureType(ABC):
    sql_type: ClassVar[str]
    # How many of a value's tokens a model reads.
    max_tokens: ClassVar[int] = 0
    # Whether an item's dense values are part of its vector, as its tokens always are.
    is_content: ClassVar[bool] = False
    # How many values fit() is given, at most.
    fit_size: ClassVar[int] = 50_000

    @abstractmethod
    def parse(self, cell: str, decimal_mark: str) -> str:
        """SQL for the value of a log's cell, or NULL. It may use the macros of sql/ingest/parsers.sql."""

    @abstractmethod
    def coerce(self, value: Any) -> Any:
        """A request's value as parse() would have stored it. Raises ValueError with what was expected."""

    def tokens(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """All the values' tokens as one flat array, and the number in each value."""
        raise NotImplementedError

    def request_tokens(self, values: Sequence[Any], arrow_type: pa.DataType) -> list[list[Any]]:
        """Each of a request's values' tokens. A type overrides this to skip Arrow."""
        tokens, sizes = self.tokens(pa.array(values, arrow_type))
        remaining = iter(tokens.to_pylist())
        return [list(islice(remaining, size)) for size in sizes]

    def blocks(self, feature: Feature) -> list[int]:
        """The feature's width in each block that dense() returns. The first is K. No blocks means no dense values."""
        return []

    def fit(self, values: pa.Array, feature: Feature, times: np.ndarray) -> State:
        """From a sample of values, which may be empty. The entry "statistics" has one row for each of the K numbers."""
        raise NotImplementedError

    def read(self, values: pa.Array, state: State) -> np.ndarray:
        """The values as numbers, [N, K]. A missing value is a row of NaN."""
        raise NotImplementedError

    def read_request(self, values: Sequence[Any], state: State, arrow_type: pa.DataType) -> np.ndarray:
        """The same for a request's values. A type overrides this to skip Arrow."""
        return self.read(pa.array(values, arrow_type), state)

    def dense(self, numbers: np.ndarray, statistics: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Blocks of inputs, in which NaN stands for zero.

        It is called once for all the features of this type, with their numbers side by side and their statistics
        stacked, so that a request's cost hardly grows with their count.
        """
        return [numbers]
