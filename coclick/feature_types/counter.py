"""For each window: impressions, then each outcome's count and smoothed rate. Feature.labels names them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from coclick.feature_types._rows import Rows
from coclick.feature_types.base import PER_ITEM, State
from coclick.feature_types.vector import Vector, of_length

if TYPE_CHECKING:
    from coclick.spec.features import Feature

MIN_RATE = 1e-5
# Counts keep growing while a new home's windows fill, so the first days' small spread must not be magnified.
MIN_COUNT_SPREAD, MIN_RATE_SPREAD = 1.0, 0.25


class Counter(Vector):
    is_content = False
    fit_size = 50_000

    def blocks(self, feature: Feature) -> list[int]:
        return [len(feature.labels), *([int(_is_rate(feature).sum())] if feature.entity in PER_ITEM else [])]

    def fit(self, values: pa.Array, feature: Feature, times: np.ndarray) -> State:
        is_rate = _is_rate(feature)
        logs = _logarithms(of_length(values, len(is_rate))[0], is_rate)
        logs = logs if len(logs) else np.zeros((1, len(is_rate)))
        spreads = np.maximum(logs.std(axis=0), np.where(is_rate, MIN_RATE_SPREAD, MIN_COUNT_SPREAD))
        return {"statistics": np.stack([is_rate, logs.mean(axis=0), spreads], axis=1)}

    def read(self, values: pa.Array, state: State) -> np.ndarray:
        numbers = np.full((len(values), len(state["statistics"])), np.nan, np.float32)
        counters, is_valid = of_length(values, numbers.shape[1])
        numbers[is_valid] = counters
        return numbers

    def read_request(self, values: Sequence[Any], state: State, arrow_type: pa.DataType) -> np.ndarray:
        return np.asarray(values, np.float32)

    def dense(self, numbers: np.ndarray, statistics: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Log counts and the rates' log-odds, and for an item its rates relative to the page's."""
        flags, means, spreads = statistics.T.astype(np.float32)
        scaled = (_logarithms(numbers, flags > 0) - means) / spreads
        return [scaled] if rows.sizes is None else [scaled, rows.deviations(scaled[:, flags > 0])]


def _is_rate(feature: Feature) -> np.ndarray:
    return np.array([label.rpartition("_")[0].endswith("_rate") for label in feature.labels])


def _logarithms(numbers: np.ndarray, is_rate: np.ndarray) -> np.ndarray:
    ratios = numbers + 1
    rates = numbers[:, is_rate].clip(MIN_RATE, 1 - MIN_RATE)
    ratios[:, is_rate] = rates / (1 - rates)
    return np.log(ratios)
