"""Scoring a request, by laying it out as a sample and encoding it as training does."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from coclick.serving.responses import Explanation, Influence
from coclick.training.evaluation.explanations import influences
from coclick.training.model import Model

IDS = pa.list_(pa.string())
REQUEST = pa.schema(
    {
        "event_time": pa.timestamp("us", "UTC"),
        "user_id": pa.string(),
        "query": pa.string(),
        "item_ids": IDS,
        "positions": pa.list_(pa.int32()),
        "labels": pa.list_(pa.bool_()),
        "history": IDS,
        "history_times": pa.list_(pa.int64()),
        "context": pa.list_(IDS),
        "candidates": IDS,
        "user_impressions": pa.int64(),
        "user_clicks": pa.int64(),
        "user_ctr": pa.float64(),
        "user_categories": pa.map_(pa.string(), pa.string()),
        "user_numbers": pa.map_(pa.string(), pa.float64()),
    }
)
EXPLAINED_BY = 5
# No score depends on the other items to score, so a long list is taken in parts, which bounds its memory.
SCORED_AT_ONCE = 512


class Ranker:
    def __init__(self, folder: Path, items: pa.Table) -> None:
        self.model = Model.load(folder).eval()
        self.card = self.model.card
        self.position = self.card.reference_position if self.card.training.network.position else None
        self.catalog = self.model.catalog(items)
        self.vectors = self.model.catalog_vectors(self.catalog)
        self._layout = pa.struct(map(REQUEST.field, self.model.page_columns))

    def warm(self) -> None:
        user = {"user_id": "a", "history": ["a"], "history_times": [0], "context": [["a"]]}
        self.score(self.request(user, ["a"], "a", ["a"], datetime.now(UTC)))

    def request(
        self, user: dict[str, Any], items: list[str], query: str | None, candidates: list[str], at: datetime
    ) -> dict[str, Any]:
        return {
            **user,
            "event_time": at,
            "query": query,
            "item_ids": items,
            "positions": [self.card.reference_position] * len(items),
            "labels": [False] * len(items),
            "candidates": list(dict.fromkeys(candidates))[: self.card.features.candidates],
        }

    @torch.inference_mode()
    def score(self, request: dict[str, Any]) -> list[float]:
        scores = []
        for start in range(0, len(request["item_ids"]), SCORED_AT_ONCE):
            part = {name: request[name][start : start + SCORED_AT_ONCE] for name in ("item_ids", "positions", "labels")}
            scores += self._logits(request | part).double().sigmoid().tolist()
        return scores

    def explain(self, request: dict[str, Any]) -> list[Explanation]:
        """A click weighs what the log-odds would lose without it. The rest are too many for that, and are estimated."""
        if not request["item_ids"]:
            return []
        clicked = list(dict.fromkeys(request["history"]))
        with torch.inference_mode():
            whole, *without = (self._logits(_without(request, item)) for item in [None, *clicked])
        explanations = []
        for slot, others in enumerate(influences(self.model, self._table(request), self.catalog)):
            clicks = {item: float(whole[slot] - logits[slot]) for item, logits in zip(clicked, without, strict=True)}
            weights = {"clicks": clicks, **asdict(others)}
            explanations.append(Explanation(**{name: _heaviest(each) for name, each in weights.items()}))
        return explanations

    def _table(self, request: dict[str, Any]) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(pa.array([request], self._layout))

    def _logits(self, request: dict[str, Any]) -> torch.Tensor:
        pages = self.model.pages(self._table(request), self.catalog)
        return self.model.served_logits(pages, self.catalog, self.vectors)[0]


def _without(request: dict[str, Any], item: str | None) -> dict[str, Any]:
    kept = [place for place, click in enumerate(request["history"]) if click != item]
    return request | {name: [request[name][at] for at in kept] for name in ("history", "history_times", "context")}


def _heaviest(weights: dict[str, float]) -> list[Influence]:
    ordered = sorted(weights.items(), key=lambda pair: -abs(pair[1]))
    return [Influence(item, round(weight, 6)) for item, weight in ordered[:EXPLAINED_BY] if weight]
