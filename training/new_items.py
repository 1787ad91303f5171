"""A small catalog for one request that brings items of its own, at a cost that does not grow with the release's."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from coclick.training.encoding import PADDING, UNKNOWN, Catalog, encode_items, take
from coclick.training.inputs.tensors import append_rows
from coclick.training.model import Model
from coclick.training.models.base import CatalogVectors
from coclick.utils.arrow import Index

FIRST_ITEM = UNKNOWN + 1


@torch.no_grad()
def with_new_items(
    model: Model, catalog: Catalog, vectors: CatalogVectors, ids: Iterable[str], new_items: pa.Table, hops: int
) -> tuple[Catalog, CatalogVectors]:
    """The new items, then the catalog's rows for these ids and for the neighbours within `hops` of them."""
    new = encode_items(new_items, pa.array([], pa.string()), model.vocabulary, model.encoder, 0, catalog.overall_ctr)
    new_vectors, graph = model.catalog_vectors(new), catalog.neighbors.numpy()
    rows = catalog.find(pa.array(set(ids), pa.string()))
    for _ in range(hops):
        rows = np.union1d(rows, graph[rows])
    # An id that the model knows has a row without attributes, even if the release lacks it.
    rows = np.setdiff1d(rows, np.append(catalog.find(new.index.values), [PADDING, UNKNOWN]))

    neighbors, selected = graph[rows], partial(take, rows=torch.from_numpy(rows))
    renumbered = len(new.bags) + rows.searchsorted(neighbors)
    neighbors = np.where(np.isin(neighbors, rows), renumbered, np.minimum(neighbors, UNKNOWN)).astype(np.int32)
    small = Catalog(
        index=Index(pa.concat_arrays([new.index.values, catalog.index.values.take(rows - FIRST_ITEM)])),
        overall_ctr=catalog.overall_ctr,
        bags=torch.cat([new.bags, selected(catalog.bags)]),
        statistics=torch.cat([new.statistics, selected(catalog.statistics)]),
        neighbors=append_rows(new.neighbors, torch.from_numpy(neighbors)),
        content=new.content.append(catalog.content.map(selected)),
        numbers={name: np.concatenate([new.numbers[name], old[rows]]) for name, old in catalog.numbers.items()},
    )
    items = torch.cat([new_vectors.items, selected(vectors.items)])
    if new_vectors.diffused is None or vectors.diffused is None:
        return small, CatalogVectors(items, None)
    return small, CatalogVectors(items, torch.cat([new_vectors.diffused, selected(vectors.diffused)]))
