"""Splits the settled pages by time: the newest are the holdout, the next validation, and the rest training."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from coclick.training.data.outcome_labels import LABEL_COLUMNS, OutcomeLabels
from coclick.training.data.samples import OutcomeSplit, Period, SampleDay, Split, chunks, within
from coclick.utils.arrow import as_array, list_lengths
from coclick.utils.times import UNIX_EPOCH, epoch_microseconds, from_epoch_microseconds

# A holdout grows back in time until it reaches both targets, but never past MAX_SHARE of all pages.
TARGET_PAGES = 500
TARGET_CLICKS = 500
MAX_SHARE = 0.2

# A smaller holdout cannot tell models apart, so none is promoted.
MIN_PAGES = 50
MIN_PER_CLASS = 25

# An outcome's holdout, and the pages before it that set its head's level, grow until they have this many positives.
HOLDOUT_POSITIVES, LEVEL_POSITIVES = 200, 800
# Neither reaches back further than this, since every night scores them.
MAX_SPAN = timedelta(days=3)
# What a head predicts until it has a label: little enough to leave an objective to the other heads.
UNLEARNED_RATE = 1e-5


class CannotSplit(Exception):
    """There is too little data to train or to evaluate on. The message says which."""


def holdout_problem(pages: int, clicks: int, rows: int) -> str | None:
    if pages >= MIN_PAGES and min(clicks, rows - clicks) >= MIN_PER_CLASS:
        return None
    return (
        f"a holdout of {pages:,} pages, with {clicks:,} of {rows:,} items clicked, is too small to evaluate on "
        f"(it needs {MIN_PAGES} pages, and {MIN_PER_CLASS} clicked and unclicked items each)"
    )


def split_pages(
    root: Path,
    days: list[SampleDay],
    settled: datetime,
    share: float,
    *,
    seen: datetime = UNIX_EPOCH,
    start: datetime = UNIX_EPOCH,
    earlier_pages: int = 0,
) -> Split:
    """Split the pages before `settled`. Training begins at `start`. Compared models know the pages before `seen`.

    `earlier_pages` counts those of any days before `start` that are left out of `days`.
    """
    all_chunks = chunks(root, days, Period(start=UNIX_EPOCH, end=settled))
    max_size = int(MAX_SHARE * (earlier_pages + sum(chunk.max_pages for chunk in all_chunks)))
    last_day = sum(chunk.max_pages for chunk in all_chunks if chunk.day == all_chunks[-1].day)
    target = max(TARGET_PAGES, round(share * last_day))

    # Newest first, and only as far back as the holdout and the validation pages can reach.
    pages = np.empty((3, 0), np.int64)
    for chunk in reversed(all_chunks):
        if pages.shape[1] > 2 * (_holdout_size(pages[1], target, max_size) + 1):
            break
        table = chunk.read(["labels"])
        labels = table["labels"].combine_chunks()
        clicks = np.bincount(pc.list_parent_indices(labels), labels.flatten().to_numpy(False), len(table))
        stats = np.stack([table["event_time"].cast("int64"), clicks, labels.value_lengths()]).astype(np.int64)
        pages = np.concatenate([pages, stats[:, ::-1]], axis=1)
    times, clicks, rows = pages[:, np.argsort(-pages[0], kind="stable")]

    size = _holdout_size(clicks, target, max_size)
    holdout_start = max(seen, from_epoch_microseconds(int(times[size - 1])) if size else settled)
    in_holdout = times >= epoch_microseconds(holdout_start)
    if reason := holdout_problem(int(in_holdout.sum()), int(clicks[in_holdout].sum()), int(rows[in_holdout].sum())):
        raise CannotSplit(reason)

    unseen = times[~in_holdout & (times >= epoch_microseconds(start))]
    if not len(unseen) or unseen[0] == unseen[-1]:
        raise CannotSplit("too few pages before the holdout are new to the live model")
    # Row groups give an upper bound, which matters only where the pages read above do not reach back to `start`.
    trainable = sum(chunk.max_pages for chunk in chunks(root, days, Period(start=start, end=holdout_start)))
    if len(unseen) < (~in_holdout).sum() or len(times) == sum(chunk.max_pages for chunk in all_chunks):
        trainable = len(unseen)
    validation_start = from_epoch_microseconds(
        int(unseen[max(1, min(size, len(unseen), int(MAX_SHARE * trainable))) - 1])
    )
    return Split(
        training=Period(start=start, end=validation_start),
        validation=Period(start=validation_start, end=holdout_start),
        holdout=Period(start=holdout_start, end=settled),
    )


def split_outcome(
    root: Path,
    days: list[SampleDay],
    name: str,
    closed: list[Period],
    end: datetime,
    *,
    seen: datetime = UNIX_EPOCH,
    start: datetime = UNIX_EPOCH,
) -> OutcomeSplit:
    """Split an outcome's `closed` pages. Training reads those from `start` to `end` that are not held out.

    Compared models know the labels before `seen`.
    """

    def newest_pages(periods: list[Period], enough: int) -> np.ndarray:
        """The times, positives and rows of the newest pages, newest first."""
        labels_of, pages = OutcomeLabels(root), np.empty((3, 0), np.int64)
        recent = within(periods, periods[-1].end - MAX_SPAN) if periods else []
        for chunk in reversed([chunk for period in recent for chunk in chunks(root, days, period)]):
            if pages[1].sum() >= enough and pages.shape[1] >= TARGET_PAGES:
                break
            table = chunk.read(LABEL_COLUMNS)
            sizes, labels = (
                list_lengths(as_array(table["item_ids"])),
                labels_of(chunk.day, table, [name], {name: recent}),
            )
            positives = np.bincount(np.arange(len(table)).repeat(sizes), labels[:, 0], len(table))
            stats = np.stack([table["event_time"].cast("int64"), positives, sizes]).astype(np.int64)
            pages = np.concatenate([pages, stats], axis=1)
        return pages[:, np.argsort(-pages[0], kind="stable")]

    max_size = int(MAX_SHARE * sum(chunk.max_pages for period in closed for chunk in chunks(root, days, period)))
    times, positives, _ = newest_pages(closed, HOLDOUT_POSITIVES)
    size = _holdout_size(positives, TARGET_PAGES, max_size, HOLDOUT_POSITIVES)
    boundary = min(end, max(seen, from_epoch_microseconds(int(times[size - 1])) if size else end))

    times, positives, rows = newest_pages(within(closed, end=boundary), LEVEL_POSITIVES)
    size = _holdout_size(positives, TARGET_PAGES, len(times), LEVEL_POSITIVES)
    return OutcomeSplit(
        closed=closed,
        learned=within(closed, start, boundary),
        level=within(closed, from_epoch_microseconds(int(times[size - 1])), boundary) if size else [],
        holdout=within(closed, boundary),
        rate=(positives[:size].sum() + 0.5) / (rows[:size].sum() + 1) if size else UNLEARNED_RATE,
    )


def _holdout_size(positives: np.ndarray, target: int, max_size: int, target_positives: int = TARGET_CLICKS) -> int:
    """How many of the newest pages to hold out."""
    for_enough_positives = int(np.searchsorted(np.cumsum(positives), target_positives)) + 1
    return min(max(target, for_enough_positives), max_size, len(positives))
