"""The outcomes' labels for a chunk of pages, from the lists of positives in a folder of samples."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coclick.spec.features import OutcomeSpec
from coclick.training.data.samples import Period, SampleDay
from coclick.training.model_card import ModelCard
from coclick.utils.arrow import Index, as_array, list_lengths
from coclick.utils.times import UNIX_EPOCH, epoch_microseconds

LABEL_COLUMNS = ["request_id", "item_ids"]
CACHED_FILES = 16


def outcome_watermark(card: ModelCard, outcome: OutcomeSpec) -> datetime:
    """The model has learned no label of this outcome for a page from this time on."""
    return card.outcomes_seen_until.get(outcome.name, UNIX_EPOCH) if outcome in card.outcomes else UNIX_EPOCH


class Positives:
    """One day's impressions that had an outcome. Each is one number, so that a chunk is matched by a binary search."""

    def __init__(self, path: Path) -> None:
        rows = pq.ParquetFile(path).read()
        self.requests, self.items = (Index(as_array(rows[name]).unique()) for name in ("request_id", "item_id"))
        self.keys = np.sort(self._keys(self.requests.find(rows["request_id"]), self.items.find(rows["item_id"])))

    def mark(self, pages: pa.Table) -> np.ndarray:
        """For each shown item, whether it is one."""
        shown = as_array(pages["item_ids"])
        requests = np.repeat(self.requests.find(pages["request_id"]), list_lengths(shown))
        marks = requests >= 0
        if marks.any():
            keys = self._keys(requests[marks], self.items.find(shown.flatten().filter(marks)))
            marks[marks] = self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys
        return marks

    def _keys(self, requests: np.ndarray, items: np.ndarray) -> np.ndarray:
        return requests.astype(np.int64) * (len(self.items) + 1) + items + 1


class OutcomeLabels:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._positives = lru_cache(CACHED_FILES)(Positives)

    def __call__(
        self, day: SampleDay, pages: pa.Table, names: Sequence[str], known: Mapping[str, Sequence[Period]]
    ) -> np.ndarray:
        """[R, O]: 0 or 1 for the pages in an outcome's `known` periods, and NaN for the others."""
        times, sizes = (
            as_array(pages["event_time"]).cast(pa.int64()).to_numpy(),
            list_lengths(as_array(pages["item_ids"])),
        )
        labels = np.full((sizes.sum(), len(names)), np.nan, np.float32)
        for column, name in enumerate(names):
            is_known = np.zeros(len(pages), bool)
            for period in known.get(name, ()):
                is_known |= (epoch_microseconds(period.start) <= times) & (times < epoch_microseconds(period.end))
            if is_known.any() and name in day.positives:
                marks = self._positives(self.root / day.positives[name]).mark(pages)
                labels[:, column] = np.where(is_known.repeat(sizes), marks, np.nan)
        return labels
