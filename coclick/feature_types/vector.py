"""A fixed number of numbers, such as an image's embedding."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from coclick.feature_types.base import FeatureType, State
from coclick.utils.arrow import list_lengths, to_floats

if TYPE_CHECKING:
    from coclick.spec.features import Feature

MAX_VECTOR_LENGTH = 4096
# Models read this many principal components.
COMPONENTS = 32


class Vector(FeatureType):
    sql_type = "DOUBLE[]"
    is_content = True
    fit_size = 5000

    def parse(self, cell: str, decimal_mark: str) -> str:
        numbers = rf"try_cast(regexp_extract_all({cell}, '[^\s\[\](){{}}|;,]+') AS DOUBLE[])"
        is_valid = "len(numbers) > 0 AND list_count(numbers) = len(numbers) AND isfinite(list_sum(numbers))"
        return f"[numbers FOR numbers IN [{numbers}] IF {is_valid}][1]"

    def coerce(self, value: Any) -> list[float] | None:
        try:
            numbers = [] if isinstance(value, str) or len(value) > MAX_VECTOR_LENGTH else list(map(float, value))
        except TypeError, ValueError, OverflowError:
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)):
            raise ValueError(f"a list of at most {MAX_VECTOR_LENGTH:,} finite numbers")
        return numbers

    def blocks(self, feature: Feature) -> list[int]:
        return [COMPONENTS]

    def fit(self, values: pa.Array, feature: Feature, times: np.ndarray) -> State:
        """The commonest length is the right one."""
        sample, _ = of_length(values, int(np.bincount(list_lengths(values), minlength=1).argmax()))
        centre, projection = np.zeros(sample.shape[1]), np.zeros((sample.shape[1], COMPONENTS))
        if sample.size:
            # Vectors far outside the rest are shortened, or they would decide the components and the scale.
            centre = np.median(sample, axis=0)
            norms = np.linalg.norm(sample - centre, axis=1, keepdims=True)
            longest = 3 * np.median(norms) or norms.max() or 1
            sample = (sample - centre) * (longest / np.maximum(norms, longest))
            axes = _principal_axes(sample)
            projection[:, : axes.shape[1]] = axes / ((sample @ axes).std() or 1)
        return {"statistics": np.zeros((COMPONENTS, 0)), "centre": centre, "projection": projection}

    def read(self, values: pa.Array, state: State) -> np.ndarray:
        numbers = np.full((len(values), COMPONENTS), np.nan, np.float32)
        if len(state["centre"]):
            vectors, is_valid = of_length(values, len(state["centre"]))
            numbers[is_valid] = (vectors - state["centre"]) @ state["projection"]
        return numbers


def of_length(lists: pa.Array, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The lists that have this length, as a matrix, and which they are."""
    is_valid = list_lengths(lists) == length
    flat = lists.flatten()
    if len(flat) != length * is_valid.sum():
        flat = lists.filter(is_valid).flatten()
    return to_floats(flat).reshape(is_valid.sum(), length), is_valid


def _principal_axes(sample: np.ndarray) -> np.ndarray:
    """By subspace iteration, since a full decomposition of long vectors takes minutes."""
    axes = np.random.default_rng(0).normal(size=(sample.shape[1], min(COMPONENTS, sample.shape[1])))
    for _ in range(8):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes
