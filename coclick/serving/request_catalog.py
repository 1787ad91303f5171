"""A small catalog for one request that brings items of its own, at a cost that does not grow with the release's."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from coclick.training.encoding import FIRST_ITEM, PADDING, UNKNOWN, Catalog
from coclick.training.runtime import Named
from coclick.utils.arrow import Index


def with_new_items(
    catalog: Catalog, tables: Named, ids: Iterable[str], new: Catalog, new_tables: Named, hops: int
) -> tuple[Catalog, Named]:
    """The new items, then the catalog's rows for these ids and for the neighbours within `hops` of them.

    Of the returned catalog, only `index` and `numbers` have those rows. The tables have the rest.
    """
    rows = catalog.find(pa.array(set(ids), pa.string()))
    for _ in range(hops):
        rows = np.union1d(rows, catalog.neighbors[rows])
    # An id that the model knows has a row without attributes, even if the release lacks it.
    rows = np.setdiff1d(rows, np.append(catalog.find(new.index.values), [PADDING, UNKNOWN]))

    selected, neighbors = {name: table[rows] for name, table in tables.items()}, catalog.neighbors[rows]
    renumbered = np.where(
        np.isin(neighbors, rows), len(new.bags) + rows.searchsorted(neighbors), np.minimum(neighbors, UNKNOWN)
    )
    selected["catalog_neighbors"] = renumbered.astype(np.int32)
    index = Index(pa.concat_arrays([new.index.values, catalog.index.values.take(rows - FIRST_ITEM)]))
    numbers = {name: np.concatenate([new.numbers[name], old[rows]]) for name, old in catalog.numbers.items()}
    return replace(new, index=index, numbers=numbers), {
        name: _stack(new_tables[name], selected[name]) for name in tables
    }


def _stack(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Lists of tokens may be padded to different lengths."""
    stacked = np.zeros((len(first) + len(second), max(first.shape[1], second.shape[1])), first.dtype)
    stacked[: len(first), : first.shape[1]], stacked[len(first) :, : second.shape[1]] = first, second
    return stacked
