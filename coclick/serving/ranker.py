"""Scoring a request, by laying it out as a sample and taking the path that training takes."""

from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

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


class Ranker:
    def __init__(self, folder: Path, items: pa.Table) -> None:
        self.model = Model.load(folder)
        self.catalog = self.model.catalog(items)
        self.card = self.model.card

    def score(
        self, user: dict[str, Any], items: list[str], query: str | None, candidates: list[str], at: datetime
    ) -> list[float]:
        request = {
            **user,
            "event_time": at,
            "query": query,
            "item_ids": items,
            "positions": [self.card.reference_position] * len(items),
            "labels": [False] * len(items),
            "candidates": list(dict.fromkeys(candidates))[: self.card.features.candidates],
        }
        pages = self.model.pages(pa.Table.from_pylist([request], REQUEST), self.catalog)
        return self.model.logits(pages, self.catalog).double().sigmoid().tolist()
