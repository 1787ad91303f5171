"""Cutting the settled pages by time: the newest are held out, the next choose the epoch, the rest are learned."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from coclick.training.data.samples import Period, SampleDay, Split, chunks
from coclick.utils.times import UNIX_EPOCH, epoch_microseconds, from_epoch_microseconds

# A holdout grows back in time until it has this much, but never past its largest share of all pages.
ENOUGH_PAGES = 500
ENOUGH_CLICKS = 500
LARGEST_SHARE = 0.2

# With less than this no model can be told from another, and none is promoted.
MIN_PAGES = 50
MIN_OF_A_CLASS = 25


class CannotSplit(Exception):
    """There is too little to train on or to judge by. The message says which."""


def holdout_problem(pages: int, clicks: int, rows: int) -> str | None:
    if pages >= MIN_PAGES and min(clicks, rows - clicks) >= MIN_OF_A_CLASS:
        return None
    return (
        f"a holdout of {pages:,} pages, with {clicks:,} of {rows:,} items clicked, is too small to judge by "
        f"(it takes {MIN_PAGES} pages, and {MIN_OF_A_CLASS} clicked and unclicked items each)"
    )


def split_pages(
    root: Path,
    days: list[SampleDay],
    settled: datetime,
    share: float,
    *,
    seen: datetime = UNIX_EPOCH,
    start: datetime = UNIX_EPOCH,
) -> Split:
    """Split the pages before `settled`. Compared models have `seen` those up to a time; learning is from `start`."""
    everything = chunks(root, days, Period(start=UNIX_EPOCH, end=settled))
    largest = int(LARGEST_SHARE * sum(chunk.at_most for chunk in everything))
    last_day = sum(chunk.at_most for chunk in everything if chunk.day == everything[-1].day)
    wanted = max(ENOUGH_PAGES, round(share * last_day))

    # Newest first, and only as far back as the holdout and the validation pages can reach.
    pages = np.empty((3, 0), np.int64)
    for chunk in reversed(everything):
        if pages.shape[1] > 2 * (_size(pages[1], wanted, largest) + 1):
            break
        table = chunk.read(["labels"])
        labels = table["labels"].combine_chunks()
        clicks = np.bincount(pc.list_parent_indices(labels), labels.flatten().to_numpy(False), len(table))
        found = np.stack([table["event_time"].cast("int64"), clicks, labels.value_lengths()]).astype(np.int64)
        pages = np.concatenate([pages, found[:, ::-1]], axis=1)
    times, clicks, rows = pages[:, np.argsort(-pages[0], kind="stable")]

    size = _size(clicks, wanted, largest)
    holdout_start = max(seen, from_epoch_microseconds(int(times[size - 1])) if size else settled)
    held = times >= epoch_microseconds(holdout_start)
    if reason := holdout_problem(int(held.sum()), int(clicks[held].sum()), int(rows[held].sum())):
        raise CannotSplit(reason)

    unseen = times[~held & (times >= epoch_microseconds(start))]
    if not len(unseen) or unseen[0] == unseen[-1]:
        raise CannotSplit("too few pages before the holdout are new to the live model")
    # Row groups give an upper bound, which matters only where the pages read above do not reach back to `start`.
    learned = sum(chunk.at_most for chunk in chunks(root, days, Period(start=start, end=holdout_start)))
    if len(unseen) < (~held).sum() or len(times) == sum(chunk.at_most for chunk in everything):
        learned = len(unseen)
    validation_start = from_epoch_microseconds(
        int(unseen[max(1, min(size, len(unseen), int(LARGEST_SHARE * learned))) - 1])
    )
    return Split(
        training=Period(start=start, end=validation_start),
        validation=Period(start=validation_start, end=holdout_start),
        holdout=Period(start=holdout_start, end=settled),
    )


def _size(clicks: np.ndarray, wanted: int, largest: int) -> int:
    """How many of the newest pages to hold out."""
    for_enough_clicks = int(np.searchsorted(np.cumsum(clicks), ENOUGH_CLICKS)) + 1
    return min(max(wanted, for_enough_clicks), largest, len(clicks))
