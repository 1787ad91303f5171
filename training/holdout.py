"""The held-out pages: their outcomes, the item-CTR baseline's scores, and any model's."""

from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.training.columns import Index, floats, lengths, numbered, whole
from coclick.training.encoding import COUNT_COLUMNS, overall_ctr
from coclick.training.metrics import Measured, Outcomes, measure
from coclick.training.model import Model
from coclick.training.reaching import rows_of
from coclick.training.samples import Period, SampleFolder
from coclick.training.streaming import Stream

HISTORY_LENGTHS = {"0": (0, 0), "1-4": (1, 4), "5-9": (5, 9), "10-19": (10, 19), "20+": (20, np.inf)}


class Holdout:
    def __init__(self, folder: SampleFolder) -> None:
        self.folder = folder
        self.chunks = folder.chunks(folder.manifest.split.holdout)
        users, pages, rows = [], [], []
        for day, chunks in groupby(self.chunks, key=lambda chunk: chunk.day):
            columns = ["user_id", "item_ids", "labels", "history_times", "user_impressions"]
            table = pa.concat_tables(chunk.read(columns) for chunk in chunks)
            shown = whole(table["item_ids"])
            ids = shown.flatten().unique().cast(pa.string())
            items = pa.concat_tables(rows_of(folder.item_paths(day), ids, ["item_id", "item_impressions", "item_ctr"]))
            places = Index(whole(items["item_id"])).find(shown.flatten())
            # An item with no row is at place -1: it has no impressions, and the overall rate.
            impressions = np.append(floats(items["item_impressions"]), 0)
            ctr = np.append(floats(items["item_ctr"]), overall_ctr(folder.item_batches(day, COUNT_COLUMNS)))
            users.append(whole(table["user_id"]))
            pages.append([lengths(shown), lengths(whole(table["history_times"])), floats(table["user_impressions"])])
            rows.append([floats(whole(table["labels"]).flatten()), ctr[places], impressions[places]])
        sizes, clicks, user_impressions = np.concatenate(pages, axis=1)
        labels, ctr, item_impressions = np.concatenate(rows, axis=1)

        page = np.repeat(np.arange(len(sizes)), sizes.astype(int))
        self.pages = len(sizes)
        self.outcomes = Outcomes(labels > 0, page, numbered(pa.concat_arrays(users))[page])
        self.baseline = np.where(np.isnan(ctr), self._earlier_ctr(), ctr) if np.isnan(ctr).any() else ctr
        self.slices = {
            "all": np.ones(len(page), bool),
            **{
                f"history {name}": ((low <= clicks) & (clicks <= high))[page]
                for name, (low, high) in HISTORY_LENGTHS.items()
            },
            "new users": ~(user_impressions > 0)[page],
            "new items": item_impressions == 0,
        }

    def scores(self, model: Model) -> np.ndarray:
        """Click probabilities at the logged positions."""
        logits = [model.logits(pages, catalog) for pages, catalog in Stream(self.folder, model)(self.chunks)]
        return np.concatenate([each.double().sigmoid().cpu().numpy() for each in logits])

    def measure(self, scores: np.ndarray, part: str = "all") -> Measured:
        chosen = self.slices[part]
        return measure(self.outcomes.where(chosen), scores[chosen])

    def describe(self) -> dict[str, Any]:
        period, labels = self.folder.manifest.split.holdout, self.outcomes.labels
        return {**period.model_dump(mode="json"), "pages": self.pages, "rows": len(labels), "clicks": int(labels.sum())}

    def _earlier_ctr(self) -> float:
        """The first day has no statistics, so there the baseline is the click rate of the pages before the holdout."""
        split = self.folder.manifest.split
        earlier = self.folder.chunks(Period(start=split.training.start, end=split.holdout.start))
        return float(
            np.concatenate([floats(whole(chunk.read(["labels"])["labels"]).flatten()) for chunk in earlier]).mean()
        )
