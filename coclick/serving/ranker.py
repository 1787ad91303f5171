"""Scoring a request, by formatting it as a sample and encoding it as training does."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from coclick.serving.new_items import NewItems
from coclick.serving.responses import Explanation, Influence
from coclick.spec.features import CLICK, Feature
from coclick.spec.schemas import SCHEMAS, arrow_type
from coclick.training.encoding import Catalog, Pages
from coclick.training.evaluation.explanations import influences
from coclick.training.inputs.columns import RequestColumns
from coclick.training.model import Model
from coclick.training.models.base import CatalogVectors
from coclick.training.new_items import with_new_items

MAX_INFLUENCES = 5
# Once encoded, items are scored independently, so a long list is split into batches to bound memory.
SCORING_BATCH = 512


@dataclass(frozen=True)
class Request:
    sample: dict[str, Any]  # the built-in columns of samples
    values: Mapping[str, Any]  # the declared features', by column
    new_items: pa.Table | None


class Ranker:
    def __init__(self, folder: Path, items: pa.Table, features: Sequence[Feature] = ()) -> None:
        """`features` are the release's. An input that has been removed or redefined since training is missing."""
        self.model = Model.load(folder).eval()
        self.card = self.model.card
        self.position = self.card.reference_position if self.card.training.network.position else None
        self.fields = [feature for feature in self.card.inputs if feature.is_field]
        self._stored = [each.column for each in self.card.inputs if each in features and not each.is_field]
        items = items.drop_columns(
            [each.column for each in features if each.entity == "item" and each not in self.card.inputs]
        )
        self._item_schema = items.schema
        self.catalog = self.model.catalog(items)
        self.vectors = self.model.catalog_vectors(self.catalog)
        self._heads = [CLICK, *(outcome.name for outcome in self.card.outcomes)]
        self._row_type = pa.struct({name: arrow_type(SCHEMAS["samples"][name]) for name in self.model.built_in_columns})

    def warm(self) -> None:
        user = {"user_id": "a", "history": ["a"], "history_times": [0], "context": [["a"]]}
        self.score(self.request(user, ["a"], "a", ["a"], datetime.now(UTC), {}, NewItems()))

    def request(
        self,
        user: dict[str, Any],
        items: list[str],
        query: str | None,
        candidates: list[str],
        at: datetime,
        fields: Mapping[str, Any],
        new_items: NewItems,
    ) -> Request:
        """`user` has the user's row and the request's counters."""
        sample = {
            **user,
            "event_time": at,
            "query": query,
            "item_ids": items,
            "positions": [self.card.reference_position] * len(items),
            "labels": [False] * len(items),
            "candidates": list(dict.fromkeys(candidates))[: self.card.features.candidates],
        }
        values = {column: user.get(column) for column in self._stored} | dict(fields)
        new_rows = pa.Table.from_pylist(list(new_items.values()), self._item_schema) if new_items else None
        return Request(sample, values, new_rows)

    @torch.inference_mode()
    def score(self, request: Request) -> dict[str, list[float]]:
        """The probabilities of a click and of each outcome, by its name."""
        if not request.sample["item_ids"]:
            return {name: [] for name in self._heads}
        logits = self._logits(request, *self._catalog(request, hops=0))
        return dict(zip(self._heads, logits.double().sigmoid().tolist(), strict=True))

    def explain(self, request: Request) -> list[Explanation]:
        """A click's weight is the log-odds lost by removing it. Other inputs are too many, so theirs are estimated."""
        if not request.sample["item_ids"]:
            return []
        clicked = list(dict.fromkeys(request.sample["history"]))
        catalog, vectors = self._catalog(request, hops=self.model.depth)
        with torch.inference_mode():
            requests = (_without_click(request, item) for item in [None, *clicked])
            full, *ablated = (self._logits(each, catalog, vectors)[0] for each in requests)
        explanations = []
        for slot, estimated in enumerate(influences(self.model, self._page(request, catalog), catalog)):
            clicks = {item: float(full[slot] - logits[slot]) for item, logits in zip(clicked, ablated, strict=True)}
            weights = {"clicks": clicks, **asdict(estimated)}
            explanations.append(Explanation(**{name: _top_influences(by_item) for name, by_item in weights.items()}))
        return explanations

    def _catalog(self, request: Request, hops: int) -> tuple[Catalog, CatalogVectors]:
        if not request.new_items:
            return self.catalog, self.vectors
        sample = request.sample
        ids = chain(sample["item_ids"], sample["candidates"], sample["history"], *sample.get("context") or ())
        return with_new_items(self.model, self.catalog, self.vectors, ids, request.new_items, hops)

    def _page(self, request: Request, catalog: Catalog) -> Pages:
        sample = pa.RecordBatch.from_struct_array(pa.array([request.sample], self._row_type))
        columns = RequestColumns(request.values, len(request.sample["item_ids"]), self.model.encoder.types)
        return self.model.pages(sample, catalog, columns)

    def _logits(self, request: Request, catalog: Catalog, vectors: CatalogVectors) -> torch.Tensor:
        """[heads, items]."""
        page, count = self._page(request, catalog), len(request.sample["item_ids"])
        if count <= SCORING_BATCH:
            return self.model.served_logits(page, catalog, vectors)[:, 0]
        parts = (
            replace(page, starts=slots[:1], sizes=torch.tensor([len(slots)]))
            for slots in torch.arange(count).split(SCORING_BATCH)
        )
        return torch.cat([self.model.served_logits(part, catalog, vectors)[:, 0] for part in parts], dim=1)


def _without_click(request: Request, item: str | None) -> Request:
    sample = request.sample
    kept = [slot for slot, click in enumerate(sample["history"]) if click != item]
    lists = {name: [sample[name][slot] for slot in kept] for name in ("history", "history_times", "context")}
    return replace(request, sample=sample | lists)


def _top_influences(weights: dict[str, float]) -> list[Influence]:
    ordered = sorted(weights.items(), key=lambda pair: -abs(pair[1]))
    return [Influence(item, round(weight, 6)) for item, weight in ordered[:MAX_INFLUENCES] if weight]
