"""A number, such as a pre-ranker's score."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from coclick.feature_types._rows import Rows
from coclick.feature_types.base import PER_ITEM, FeatureType, State
from coclick.utils.arrow import to_floats

if TYPE_CHECKING:
    from coclick.spec.features import Feature

QUANTILES = np.linspace(0.001, 0.999, 33)
# Ranks are scaled by this, to a standard deviation of 1.
RANK_SCALE = 12**0.5
SCALED_QUANTILES = RANK_SCALE * (QUANTILES - 0.5)
# Squares of larger numbers would overflow.
LARGEST = 1e150


class Numeric(FeatureType):
    sql_type = "DOUBLE"

    def parse(self, cell: str, decimal_mark: str) -> str:
        return f"number(cell({cell}), '{decimal_mark}')"

    def coerce(self, value: Any) -> float | None:
        try:
            number = float(value)
        except TypeError, ValueError, OverflowError:
            raise ValueError("a number") from None
        return number if math.isfinite(number) else None

    def blocks(self, feature: Feature) -> list[int]:
        return [1] * (5 if feature.entity in PER_ITEM else 2)

    def fit(self, values: pa.Array, feature: Feature, times: np.ndarray) -> State:
        sample = self.measure(self.read(values, {}), times)
        sample = sample[np.isfinite(sample)]
        quantiles = np.quantile(sample, QUANTILES) if len(sample) else SCALED_QUANTILES
        lowest, low, median, high, highest = quantiles[::8]
        return {"statistics": np.array([[median, (high - low) or (highest - lowest) or 1, *quantiles]])}

    def read(self, values: pa.Array, state: State) -> np.ndarray:
        return to_floats(values)[:, None]

    def read_request(self, values: Sequence[Any], state: State, arrow_type: pa.DataType) -> np.ndarray:
        return np.array(values, np.float64)[:, None]

    def measure(self, numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The quantity that models read."""
        return numbers.clip(-LARGEST, LARGEST)

    def dense(self, numbers: np.ndarray, statistics: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Its distance from the median, its quantile, and for an item how it compares with the others."""
        values = self.measure(numbers, rows.times)
        distances = np.arcsinh((values - statistics[:, 0]) / statistics[:, 1])
        quantiles = np.empty_like(values)
        for column, knots in enumerate(statistics[:, 2:]):
            quantiles[:, column] = np.interp(values[:, column], knots, SCALED_QUANTILES)
        if rows.sizes is None:
            return [distances, quantiles]
        ranks, scores = rows.standings(values)
        return [distances, quantiles, RANK_SCALE * ranks, scores, rows.deviations(quantiles)]
