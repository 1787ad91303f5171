"""Scoring requests with one model: in ONNX Runtime, or in PyTorch if it has not been exported."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from safetensors import safe_open

from coclick.errors import Unavailable
from coclick.serving.item_index import ItemIndex
from coclick.serving.new_items import NewItems
from coclick.serving.request_catalog import with_new_items
from coclick.serving.responses import Explanation, Influence
from coclick.spec.features import CLICK, Feature
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.encoding import Catalog, Encoder
from coclick.training.model_card import MODEL_GRAPH, VOCABULARY, WEIGHTS, ModelCard
from coclick.training.requests import Request, RequestEncoder
from coclick.training.runtime import Named, OnnxGraph, catalog_tables, onnx_graphs
from coclick.utils.arrow import ExtendedIndex
from coclick.utils.times import epoch_microseconds

if TYPE_CHECKING:
    from coclick.training.model import Model

MAX_INFLUENCES = 5
# Once encoded, items are scored independently, so a long list is split into batches to bound memory.
SCORING_BATCH = 256


class Ranker:
    def __init__(
        self, folder: Path, items: ItemIndex, features: Sequence[Feature] = (), is_exported: bool = False
    ) -> None:
        """`features` are the release's. An input that has been removed or redefined since training is missing."""
        self.folder, self.card = folder, ModelCard.load(folder)
        if is_exported:
            self.encoder, self.graphs = Encoder(self.card, Vocabulary.load(folder / VOCABULARY)), onnx_graphs(folder)
            with safe_open(folder / WEIGHTS, "numpy") as weights:
                self.embeddings = weights.get_tensor("embeddings.vectors")
        else:
            _require_torch(f"{self.card.name} has not been exported to ONNX, so ranking with it")
            from coclick.training.scorer import torch_graphs

            self.encoder, self.graphs = self.model.encoder, torch_graphs(self.model)
            self.embeddings = self.model.embeddings.vectors.numpy()
        graph = self.graphs[MODEL_GRAPH]
        self.encode = RequestEncoder(self.encoder, isinstance(graph, OnnxGraph) and graph.shapes["ages"] != ["clicks"])
        self.position = self.card.reference_position if self.card.training.network.position else None
        self.fields = [feature for feature in self.card.inputs if feature.is_field]
        self._stored = [each.column for each in self.card.inputs if each in features and not each.is_field]
        table = items.table.drop_columns(
            [each.column for each in features if each.entity == "item" and each not in self.card.inputs]
        )
        self._item_schema, catalog = table.schema, self.encoder.catalog(table)
        self.catalog = replace(catalog, index=ExtendedIndex(catalog.index.values, items.index))
        self.tables = catalog_tables(self.catalog, self.embeddings, self.graphs)
        self.heads = [CLICK, *(outcome.name for outcome in self.card.outcomes)]

    @cached_property
    def model(self) -> Model:
        from coclick.training.model import Model

        return Model.load(self.folder).eval()

    def warm(self) -> None:
        user = {"user_id": "a", "history": ["a"], "history_times": [0], "context": [["a"]]}
        self.score(self.request(user, ["a"], "a", ["a"], datetime.now(UTC), {}))

    def request(
        self,
        user: dict[str, Any],
        items: list[str],
        query: str | None,
        candidates: list[str],
        at: datetime,
        fields: Mapping[str, Any],
    ) -> Request:
        """`user` has the user's row and the request's counters."""
        values = {column: user.get(column) for column in self._stored} | dict(fields)
        return Request(user, items, candidates, query, epoch_microseconds(at) // 1000, values)

    def score(self, request: Request, new_items: NewItems | None = None) -> dict[str, list[float]]:
        """The probabilities of a click and of each outcome, by its name."""
        if not request.items:
            return {name: [] for name in self.heads}
        scores = self._probabilities(request, *self._catalog(request, new_items, hops=0))
        return dict(zip(self.heads, scores.tolist(), strict=True))

    def explain(self, request: Request, new_items: NewItems | None = None) -> list[Explanation]:
        """A click's weight is the log-odds lost by removing it. Other inputs are too many, so theirs are estimated."""
        _require_torch("explain")
        from coclick.training.evaluation.explanations import influences

        if not request.items:
            return []
        clicked = list(dict.fromkeys(request.user["history"]))
        catalog, tables = self._catalog(request, new_items, hops=self.encoder.depth)
        scores = np.array(
            [self._probabilities(_without_click(request, item), catalog, tables)[0] for item in [None, *clicked]]
        )
        full, *ablated = np.log(scores + 1e-300) - np.log(1 - scores + 1e-300)
        explanations = []
        for slot, estimated in enumerate(influences(self.model, self.encode(request, catalog) | tables, catalog.index)):
            clicks = {item: float(full[slot] - logits[slot]) for item, logits in zip(clicked, ablated, strict=True)}
            weights = {"clicks": clicks, **asdict(estimated)}
            explanations.append(Explanation(**{name: _top_influences(by_item) for name, by_item in weights.items()}))
        return explanations

    def _catalog(self, request: Request, new_items: NewItems | None, hops: int) -> tuple[Catalog, Named]:
        if not new_items:
            return self.catalog, self.tables
        new = self.encoder.items(
            pa.Table.from_pylist(list(new_items.values()), self._item_schema), self.catalog.overall_ctr
        )
        ids = chain(request.items, request.candidates, request.user["history"], *request.user["context"])
        return with_new_items(
            self.catalog, self.tables, ids, new, catalog_tables(new, self.embeddings, self.graphs), hops
        )

    def _probabilities(self, request: Request, catalog: Catalog, tables: Named) -> np.ndarray:
        """[heads, items]."""
        arrays, graph = (
            self.encode(request, catalog) | tables | {"embeddings": self.embeddings},
            self.graphs[MODEL_GRAPH],
        )
        if len(request.items) <= SCORING_BATCH:
            return graph(arrays)
        parts = (
            {name: array[first : first + SCORING_BATCH] for name, array in arrays.items() if name.startswith("item")}
            for first in range(0, len(request.items), SCORING_BATCH)
        )
        return np.concatenate([graph(arrays | part) for part in parts], axis=1)


def _require_torch(purpose: str) -> None:
    if not find_spec("torch"):
        raise Unavailable(f'{purpose} needs PyTorch: pip install ".[training]"')


def _without_click(request: Request, item: str | None) -> Request:
    user = request.user
    kept = [slot for slot, click in enumerate(user["history"]) if click != item]
    lists = {name: [user[name][slot] for slot in kept] for name in ("history", "history_times", "context")}
    return request._replace(user={**user, **lists})


def _top_influences(weights: dict[str, float]) -> list[Influence]:
    ordered = sorted(weights.items(), key=lambda pair: -abs(pair[1]))
    return [Influence(item, round(weight, 6)) for item, weight in ordered[:MAX_INFLUENCES] if weight]
