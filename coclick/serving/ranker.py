"""Scoring a request, by formatting it as a sample and encoding it as training does."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from coclick.serving.responses import Explanation, Influence
from coclick.spec.features import CLICK
from coclick.spec.schemas import SCHEMAS, arrow_type
from coclick.training.evaluation.explanations import influences
from coclick.training.model import Model

MAX_INFLUENCES = 5
# Items are scored independently, so a long list is split into batches to bound memory.
SCORING_BATCH = 512


class Ranker:
    def __init__(self, folder: Path, items: pa.Table) -> None:
        self.model = Model.load(folder).eval()
        self.card = self.model.card
        self.position = self.card.reference_position if self.card.training.network.position else None
        self.catalog = self.model.catalog(items)
        self.vectors = self.model.catalog_vectors(self.catalog)
        self._row_type = pa.struct({name: arrow_type(SCHEMAS["samples"][name]) for name in self.model.page_columns})

    def warm(self) -> None:
        user = {"user_id": "a", "history": ["a"], "history_times": [0], "context": [["a"]]}
        self.score(self.request(user, ["a"], "a", ["a"], datetime.now(UTC)))

    def request(
        self,
        user: dict[str, Any],
        items: list[str],
        query: str | None,
        candidates: list[str],
        at: datetime,
        values: Mapping[str, Any] | None = None,
        new_items: pa.Table | None = None,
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
    def score(self, request: dict[str, Any]) -> dict[str, list[float]]:
        scores: dict[str, list[float]] = {name: [] for name in (CLICK, *(each.name for each in self.card.outcomes))}
        for start in range(0, len(request["item_ids"]), SCORING_BATCH):
            part = {name: request[name][start : start + SCORING_BATCH] for name in ("item_ids", "positions", "labels")}
            for name, chances in zip(scores, self._logits(request | part).double().sigmoid().tolist(), strict=True):
                scores[name] += chances
        return scores

    def explain(self, request: dict[str, Any]) -> list[Explanation]:
        """A click's weight is the log-odds lost by removing it. Other inputs are too many, so theirs are estimated."""
        if not request["item_ids"]:
            return []
        clicked = list(dict.fromkeys(request["history"]))
        with torch.inference_mode():
            full, *ablated = (self._logits(_without_click(request, item))[0] for item in [None, *clicked])
        explanations = []
        for slot, estimated in enumerate(influences(self.model, self._record_batch(request), self.catalog)):
            clicks = {item: float(full[slot] - logits[slot]) for item, logits in zip(clicked, ablated, strict=True)}
            weights = {"clicks": clicks, **asdict(estimated)}
            explanations.append(Explanation(**{name: _top_influences(by_item) for name, by_item in weights.items()}))
        return explanations

    def _record_batch(self, request: dict[str, Any]) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(pa.array([request], self._row_type))

    def _logits(self, request: dict[str, Any]) -> torch.Tensor:
        pages = self.model.pages(self._record_batch(request), self.catalog)
        return self.model.served_logits(pages, self.catalog, self.vectors)[:, 0]


def _without_click(request: dict[str, Any], item: str | None) -> dict[str, Any]:
    kept = [slot for slot, click in enumerate(request["history"]) if click != item]
    return request | {name: [request[name][slot] for slot in kept] for name in ("history", "history_times", "context")}


def _top_influences(weights: dict[str, float]) -> list[Influence]:
    ordered = sorted(weights.items(), key=lambda pair: -abs(pair[1]))
    return [Influence(item, round(weight, 6)) for item, weight in ordered[:MAX_INFLUENCES] if weight]
