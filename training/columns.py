"""Arrow columns as NumPy arrays: ids to numbers, lists to padded matrices, queries to terms."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import TypeAlias

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick import terms

Column: TypeAlias = pa.Array | pa.ChunkedArray

FEW_TEXTS = 256


def whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def floats(column: Column) -> np.ndarray:
    """With NaN where a value is missing."""
    return whole(column).to_numpy(zero_copy_only=False).astype(np.float64)


def lengths(lists: pa.Array) -> np.ndarray:
    bounds = lists.offsets.to_numpy()
    return bounds[1:] - bounds[:-1]


def numbered(ids: Column) -> np.ndarray:
    """Numbers from 0 up, the same for the same id. Each missing id gets a number of its own."""
    if len(ids) == 1:
        return np.zeros(1, np.int64)
    encoded = whole(ids).dictionary_encode()
    missing = encoded.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, len(encoded.dictionary) + missing.cumsum() - 1, encoded.indices.fill_null(0))


def hashed(texts: Column, buckets: int) -> np.ndarray:
    """Each text's bucket, or -1 for a missing one. Saved models depend on this hash."""
    encoded = whole(texts).dictionary_encode()
    hashes = (mmh3.hash(text, signed=False) % buckets for text in encoded.dictionary.to_pylist())
    return np.append(np.fromiter(hashes, np.int64), -1)[encoded.indices.fill_null(-1).to_numpy()]


def padded(values: np.ndarray, sizes: np.ndarray, most: int | None = None) -> np.ndarray:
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


def by_key(maps: pa.Array) -> dict[str, tuple[np.ndarray, pa.Array]]:
    """For each key of a column of maps, the rows that have it and their values. One pass, however many keys."""
    bounds = maps.offsets.to_numpy()
    keys, values = maps.values.slice(bounds[0], bounds[-1] - bounds[0]).flatten()
    encoded = keys.dictionary_encode()
    numbers = encoded.indices.to_numpy()
    order = np.argsort(numbers.astype(np.uint16) if len(encoded.dictionary) < 2**16 else numbers, kind="stable")
    rows, values = np.repeat(np.arange(len(maps)), lengths(maps))[order], values.take(order)
    spans = pairwise([0, *np.bincount(numbers).cumsum().tolist()])
    return {
        key: (rows[start:end], values[start:end])
        for key, (start, end) in zip(encoded.dictionary.to_pylist(), spans, strict=True)
    }


def chunks_of(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def query_terms(queries: Column) -> tuple[pa.Array, np.ndarray]:
    """Every query's terms in a row, and how many each query has."""
    if len(queries) == 1 and (query := queries[0].as_py() or "").isascii():
        # Arrow compiles its patterns on each call, which takes longer than the rest of a request's encoding.
        found = re.findall("[a-z0-9]+", query.lower())
        return pa.array(found, pa.string()), np.array([len(found)])
    distinct = whole(queries).fill_null("").dictionary_encode()
    spaced = pc.replace_substring_regex(pc.utf8_lower(distinct.dictionary), terms.UNSPACED, r" \1 ")
    words = pc.split_pattern_regex(spaced, terms.SEPARATORS).take(distinct.indices)
    filled = pc.not_equal(words.flatten(), "")
    owners = pc.list_parent_indices(words).filter(filled).to_numpy()
    return words.flatten().filter(filled), np.bincount(owners, minlength=len(words))


class Index:
    """Finds texts in a list of distinct ones."""

    def __init__(self, values: Sequence[str] | pa.Array) -> None:
        self.values = values if isinstance(values, pa.Array) else pa.array(values, pa.string())

    def __len__(self) -> int:
        return len(self.values)

    def find(self, texts: Column) -> np.ndarray:
        """Each text's place, or -1."""
        texts = whole(texts)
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
