"""A model as three functions from named tensors to one tensor. ONNX exports them, and training/runtime.py calls them.

Shapes: N items in the catalog, T items to score, D width, H heads.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.batches import Batch, assemble_batch
from coclick.training.encoding import Catalog
from coclick.training.model import Model
from coclick.training.model_card import DIFFUSION_GRAPH, ITEMS_GRAPH, MODEL_GRAPH
from coclick.training.models.base import CatalogVectors
from coclick.training.runtime import Graph
from coclick.utils.arrow import Index

type Tensors = dict[str, Tensor]


def request_batch(model: Model, tensors: Tensors) -> tuple[Batch, Catalog]:
    """A batch of one page, from a request's arrays and the catalog's tables."""
    bags, statistics, neighbors, vectors = (
        tensors[f"catalog_{name}"] for name in ("rows", "statistics", "neighbors", "graph_vectors")
    )
    catalog = Catalog(
        Index([]), np.nan, bags, statistics, neighbors, vectors, Encoded.from_named(tensors, "catalog"), {}
    )
    names = {"targets": "items", "user_bags": "user_rows", "terms": "query_rows"}
    names |= {name: name for name in ("history", "ages", "context", "candidates", "user_statistics")}
    page = {field: tensors[name][None] for field, name in names.items()}
    page["positions"] = torch.full_like(page["targets"], model.card.reference_position, dtype=torch.int64)
    # No online model reads earlier pages, and the rest is for training.
    unread = "earlier_items", "earlier_clicks", "rows", "labels", "outcome_labels", "time_terms", "dropped_candidates"
    page |= dict.fromkeys(unread, torch.zeros(1, 1, 1, dtype=torch.int32))
    page_inputs, row_inputs = (
        Encoded.from_named(tensors, name).map(lambda each: each[None]) for name in ("page", "item")
    )
    return assemble_batch(page, page_inputs, row_inputs, catalog, model.encoder), catalog


def probabilities(model: Model, tensors: Tensors) -> Tensor:
    """[H, T], at a cost that does not grow with the catalog."""
    batch, _ = request_batch(model, tensors)
    items = tensors["catalog_vectors"]
    vectors = model.vectors(batch, CatalogVectors(items, tensors.get("catalog_diffused", items)))
    return model.network.logits(batch, vectors)[:, 0].double().sigmoid()


def item_vectors(model: Model, tensors: Tensors) -> Tensor:
    """[N, D]."""
    return model.item_vectors(tensors["catalog_rows"], Encoded.from_named(tensors, "catalog"))


def diffused_vectors(model: Model, tensors: Tensors) -> Tensor:
    """[N, D]."""
    return model.network.diffusion.diffuse_all(tensors["catalog_vectors"], tensors["catalog_neighbors"])


def functions_of(model: Model) -> dict[str, Callable[[Model, Tensors], Tensor]]:
    """By the name of the file that each is exported to."""
    has_diffusion = model.encoder.depth and hasattr(model.network, "diffusion")
    return {
        ITEMS_GRAPH: item_vectors,
        **({DIFFUSION_GRAPH: diffused_vectors} if has_diffusion else {}),
        MODEL_GRAPH: probabilities,
    }


def torch_graphs(model: Model) -> dict[str, Graph]:
    """The same functions on NumPy arrays, for a model that has not been exported."""

    @torch.inference_mode()
    def call(function: Callable[[Model, Tensors], Tensor], arrays: dict[str, np.ndarray]) -> np.ndarray:
        return function(model, {name: torch.from_numpy(array) for name, array in arrays.items()}).numpy()

    return {name: partial(call, function) for name, function in functions_of(model).items()}
