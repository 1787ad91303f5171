"""Arrow columns as NumPy arrays: ids to numbers, and lists to padded matrices."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import TypeAlias

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray

FEW_TEXTS = 256


def as_array(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_floats(column: Column) -> np.ndarray:
    """With NaN where a value is missing."""
    return as_array(column).to_numpy(zero_copy_only=False).astype(np.float64)


def list_lengths(lists: pa.Array) -> np.ndarray:
    bounds = lists.offsets.to_numpy()
    return bounds[1:] - bounds[:-1]


def factorize(ids: Column) -> np.ndarray:
    """Numbers from 0 up, the same for the same id. Each missing id gets a number of its own."""
    if len(ids) == 1:
        return np.zeros(1, np.int64)
    encoded = as_array(ids).dictionary_encode()
    missing = encoded.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, len(encoded.dictionary) + missing.cumsum() - 1, encoded.indices.fill_null(0))


def hash_buckets(texts: Column, buckets: int) -> np.ndarray:
    """Each text's bucket, or -1 for a missing one. Saved models depend on this hash."""
    encoded = as_array(texts).dictionary_encode()
    hashes = (mmh3.hash(text, signed=False) % buckets for text in encoded.dictionary.to_pylist())
    return np.append(np.fromiter(hashes, np.int64), -1)[encoded.indices.fill_null(-1).to_numpy()]


def pad_sequences(values: np.ndarray, sizes: np.ndarray, most: int | None = None) -> np.ndarray:
    """Consecutive runs of `values`, one to a row, filled out with zeros. There is always at least one column."""
    if len(sizes) == 1 and len(values[:most]):
        return values[None, :most]
    width = int(sizes.max(initial=1))
    if most is not None and width > most:
        places = np.arange(len(values)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        values, sizes, width = values[places < most], np.minimum(sizes, most), max(most, 1)
    rows = np.zeros((len(sizes), width, *values.shape[1:]), values.dtype)
    rows[np.arange(width) < sizes[:, None]] = values
    return rows


def split_by_key(maps: pa.Array) -> dict[str, tuple[np.ndarray, pa.Array]]:
    """For each key of a column of maps, the rows that have it and their values. One pass, however many keys."""
    bounds = maps.offsets.to_numpy()
    keys, values = maps.values.slice(bounds[0], bounds[-1] - bounds[0]).flatten()
    encoded = keys.dictionary_encode()
    numbers = encoded.indices.to_numpy()
    order = np.argsort(numbers.astype(np.uint16) if len(encoded.dictionary) < 2**16 else numbers, kind="stable")
    rows, values = np.repeat(np.arange(len(maps)), list_lengths(maps))[order], values.take(order)
    spans = pairwise([0, *np.bincount(numbers).cumsum().tolist()])
    return {
        key: (rows[start:end], values[start:end])
        for key, (start, end) in zip(encoded.dictionary.to_pylist(), spans, strict=True)
    }


def chunks_of(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


class Index:
    """Finds texts in a list of distinct ones."""

    def __init__(self, values: Sequence[str] | pa.Array) -> None:
        self.values = values if isinstance(values, pa.Array) else pa.array(values, pa.string())

    def __len__(self) -> int:
        return len(self.values)

    def find(self, texts: Column) -> np.ndarray:
        """Each text's place, or -1."""
        texts = as_array(texts)
        # Arrow goes through all the values on each call, which suits an epoch and would be too slow for a request.
        if len(texts) <= FEW_TEXTS or 100 * len(texts) < len(self):
            return np.fromiter(map(self.places.get, texts.to_pylist(), repeat(-1)), np.int32, len(texts))
        encoded = texts.dictionary_encode()
        found = pc.index_in(self.values, encoded.dictionary)
        places = np.full(len(encoded.dictionary) + 1, -1, np.int32)
        places[found.drop_null().to_numpy()] = pc.indices_nonzero(found.is_valid()).to_numpy()
        return places[encoded.indices.fill_null(-1).to_numpy()]

    @cached_property
    def places(self) -> dict[str, int]:
        return dict(zip(self.values.to_pylist(), range(len(self)), strict=True))
