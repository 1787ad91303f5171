"""Arrow columns as NumPy arrays: ids to numbers, and lists to padded matrices."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, repeat

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type Column = pa.Array | pa.ChunkedArray

MAX_DICT_LOOKUPS = 256
REMEMBERED_DICTIONARIES = 8


def as_array(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_floats(column: Column) -> np.ndarray:
    """Missing values become NaN."""
    return as_array(column).to_numpy(zero_copy_only=False).astype(np.float64)


def list_lengths(lists: pa.Array) -> np.ndarray:
    offsets = lists.offsets.to_numpy()
    return offsets[1:] - offsets[:-1]


def factorize(ids: Column) -> np.ndarray:
    """An integer code for each id, from 0 up. Each missing id gets a distinct code."""
    if len(ids) == 1:
        return np.zeros(1, np.int64)
    encoded = as_array(ids).dictionary_encode()
    missing = encoded.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, len(encoded.dictionary) + missing.cumsum() - 1, encoded.indices.fill_null(0))


def hash_bucket(text: str, buckets: int) -> int:
    """Saved models depend on this hash."""
    return mmh3.hash(text, signed=False) % buckets


def hash_buckets(texts: Column, buckets: int) -> np.ndarray:
    """Each text's bucket, or -1 for a missing one."""
    encoded = as_array(texts).dictionary_encode()
    hashes = (hash_bucket(text, buckets) for text in encoded.dictionary.to_pylist())
    return np.append(np.fromiter(hashes, np.int64), -1)[encoded.indices.fill_null(-1).to_numpy()]


def pad_sequences(values: np.ndarray, sizes: np.ndarray, max_length: int | None = None) -> np.ndarray:
    """Split `values` into rows of these `sizes`, padded with zeros. There is always at least one column."""
    if len(sizes) == 1 and len(values[:max_length]):
        return values[None, :max_length]
    width = int(sizes.max(initial=1))
    if max_length is not None and width > max_length:
        offsets = np.arange(len(values)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        values, sizes, width = values[offsets < max_length], np.minimum(sizes, max_length), max(max_length, 1)
    shape = (len(sizes), width, *values.shape[1:])
    if len(values) == len(sizes) * width:
        return values.reshape(shape)
    rows = np.zeros(shape, values.dtype)
    # A mask over scalars is several times faster than one over rows.
    length = math.prod(shape[2:])
    rows.reshape(-1)[(np.arange(width * length) < length * sizes[:, None]).ravel()] = values.ravel()
    return rows


def split_by_key(maps: pa.Array) -> dict[str, tuple[np.ndarray, pa.Array]]:
    """For each key of a column of maps, the rows that have it and their values. One pass, however many keys."""
    offsets = maps.offsets.to_numpy()
    keys, values = maps.values.slice(offsets[0], offsets[-1] - offsets[0]).flatten()
    encoded = keys.dictionary_encode()
    codes = encoded.indices.to_numpy()
    order = np.argsort(codes.astype(np.uint16) if len(encoded.dictionary) < 2**16 else codes, kind="stable")
    rows, values = np.repeat(np.arange(len(maps)), list_lengths(maps))[order], values.take(order)
    spans = pairwise([0, *np.bincount(codes).cumsum().tolist()])
    return {
        key: (rows[start:end], values[start:end])
        for key, (start, end) in zip(encoded.dictionary.to_pylist(), spans, strict=True)
    }


def chunks_of(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


class Index:
    """Looks texts up in a list of distinct values."""

    def __init__(self, values: Sequence[str] | pa.Array) -> None:
        self.values = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
        self._dictionaries: dict[tuple[int, int, int], tuple[pa.Array, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.values)

    def find(self, texts: Column) -> np.ndarray:
        """Each text's index in the list, or -1."""
        texts = as_array(texts)
        # Arrow scans all the values on each call, which is fine for an epoch but too slow for a request.
        if len(texts) <= MAX_DICT_LOOKUPS or 100 * len(texts) < len(self):
            return self.find_listed(texts.to_pylist())
        if pa.types.is_dictionary(texts.type):
            indices = texts.indices.fill_null(-1) if texts.null_count else texts.indices
            return self._find_dictionary(texts.dictionary).take(indices.to_numpy())
        if 2 * len(texts) > len(self):
            return pc.index_in(texts, self.values).fill_null(-1).to_numpy()
        # Hashing the shorter side is faster.
        encoded = texts.dictionary_encode()
        matches = pc.index_in(self.values, encoded.dictionary)
        rows = np.full(len(encoded.dictionary) + 1, -1, np.int32)
        rows[matches.drop_null().to_numpy()] = pc.indices_nonzero(matches.is_valid()).to_numpy()
        return rows.take(encoded.indices.fill_null(-1).to_numpy())

    def _find_dictionary(self, dictionary: pa.Array) -> np.ndarray:
        """With -1 appended, for a missing text. A file's row groups share a dictionary, so the last few are kept."""
        key = dictionary.buffers()[1].address, dictionary.offset, len(dictionary)
        if not (found := self._dictionaries.get(key)):
            # Holding the dictionary keeps its address from being reused.
            found = dictionary, np.append(self.find(dictionary), np.int32(-1))
            self._dictionaries = dict([*self._dictionaries.items(), (key, found)][-REMEMBERED_DICTIONARIES:])
        return found[1]

    def find_listed(self, texts: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(self.rows_by_value.get, texts, repeat(-1)), np.int32, len(texts))

    @cached_property
    def rows_by_value(self) -> dict[str, int]:
        return dict(zip(self.values.to_pylist(), range(len(self)), strict=True))


class ExtendedIndex(Index):
    """An index whose first values are another's. It shares that one's dict, which saves memory and cache misses."""

    def __init__(self, values: pa.Array, first: Index) -> None:
        super().__init__(values)
        self._first, self._rest = first, Index(values[len(first) :])

    def find_listed(self, texts: Sequence[str]) -> np.ndarray:
        rows = self._first.find_listed(texts)
        if len(self._rest) and len(slots := (rows < 0).nonzero()[0]):
            found = self._rest.find_listed([texts[slot] for slot in slots.tolist()])
            rows[slots] = np.where(found < 0, -1, found + len(self._first))
        return rows
