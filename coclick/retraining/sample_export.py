"""Exporting samples to the folder that a training job reads."""

import os
import shutil
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

from coclick.retraining import attribute_drift
from coclick.retraining.day_links import DayLinks
from coclick.retraining.outcome_export import closed_periods, write_positives
from coclick.settings import Settings
from coclick.spec.features import TIME_FEATURES, OutcomeSpec
from coclick.storage.lake import Lake
from coclick.storage.records import now
from coclick.storage.snapshots import visible_snapshot
from coclick.training.data import base_rates
from coclick.training.data.outcome_labels import outcome_watermark
from coclick.training.data.samples import (
    REPLAYED_ROWS,
    Manifest,
    OutcomeSplit,
    Period,
    SampleDay,
    SampledPeriod,
    SampleFolder,
    Split,
    chunks,
    within,
)
from coclick.training.data.splitting import MAX_SPAN, CannotSplit, split_outcome, split_pages
from coclick.training.model_card import ModelCard
from coclick.utils.times import UNIX_EPOCH

DAYS_FOR_BASE_RATES = 7
REPLAY_EVERY_DAYS = 3
MIN_CLOSED_DAYS = 7


def training_days(lake: Lake) -> int:
    """`training.days`, or more if an outcome's window would leave too few of them with labels."""
    windows = [outcome.window_days + MIN_CLOSED_DAYS for outcome in lake.catalog.outcomes if outcome.window_days]
    return max([lake.settings.training.days, *windows])


def export_samples(
    lake: Lake,
    days: list[date],
    root: Path,
    model: str,
    parent: Path | None = None,
    seen: datetime = UNIX_EPOCH,
    share: float | None = None,
    compared: Sequence[ModelCard] = (),
    until: datetime | None = None,
) -> SampleFolder:
    """Hard-link the days' files into `root`, which takes no space and keeps them if the lake replaces them.

    Training data starts where the parent's ended. The holdout starts after `seen`, the latest any compared model saw.
    An outcome's holdout starts after the labels that the `compared` models have learned.
    No page from `until` on is used.
    """
    settings, variant = lake.settings, lake.settings.training.variant(model)
    training = settings.training.changed_by(variant)
    days = days[-training_days(lake) :]
    links = DayLinks(lake, days, root)
    card = ModelCard.load(parent) if parent else None
    start = card.seen_until if card else UNIX_EPOCH
    unseen = [day for day in links.days if settings.end_of(day.day) > start]
    # An outcome's labels reach further back.
    linked = links.days if lake.catalog.outcomes else links.days[-max(len(unseen), DAYS_FOR_BASE_RATES) :]
    links.add_samples(linked)
    earlier_pages = sum(partition.rows for partition in lake.select("samples", days[: -len(linked)]))
    settled, share = until or settled_until(settings, days[-1]), share or settings.gate.holdout
    split = split_pages(root, linked, settled, share, seen=seen, start=start, earlier_pages=earlier_pages)
    # On sparse logs replay never helps, so try it only occasionally unless a second epoch improved the parent.
    is_due = card is not None and (card.kept_epoch > 1 or (days[-1] - card.fresh_on).days % REPLAY_EVERY_DAYS == 1)
    replays = is_due and training.epochs > 1
    replayed = _draw_days(links, links.days[: -len(unseen)], REPLAYED_ROWS * replays)
    outcome_splits = {
        outcome.name: _export_outcome(lake, root, linked, outcome, split, card, compared, replayed)
        for outcome in lake.catalog.outcomes
    }
    labelled = [period for each in outcome_splits.values() for period in (*each.learned, *each.level, *each.holdout)]
    needed = [day for day in links.days if day in unseen or day in replayed or _overlaps(lake, day, labelled)]

    counted = [day for day in links.days if day in needed or day in linked[-DAYS_FOR_BASE_RATES:]]
    rates = _base_rates(root, counted, split)
    for name in (name for day in linked if day not in needed for name in day.files):
        (root / name).unlink(missing_ok=True)
    links.add_items(needed)
    _restate_attributes(lake, root, needed)
    if parent:
        shutil.copytree(parent, root / "parent", copy_function=os.link)

    manifest = _manifest(
        lake,
        model=variant.model,
        parent="parent" if parent else None,
        days=needed,
        split=split,
        base_rates=rates,
        replays=replays,
        outcome_splits=outcome_splits,
        # The launcher command may contain a host or a secret, and the manifest is copied into the model.
        training=training.model_copy(update={"launcher": []}),
    )
    folder = SampleFolder(root, manifest)
    folder.save()
    return folder


def export_for_scoring(
    lake: Lake, days: list[date], root: Path, start: datetime, rows: int, seen: datetime
) -> SampleFolder:
    """A folder whose holdout is the settled pages from `start` on, with their attributes as they were served.

    Its validation pages are the day before those, or its part after `seen`. Each is sampled down to about `rows` rows.
    """
    settings = lake.settings
    links = DayLinks(lake, days[-DAYS_FOR_BASE_RATES:], root)
    links.add_samples(linked := links.days)
    if not (earlier := chunks(root, linked, Period(start=UNIX_EPOCH, end=start))):
        raise CannotSplit("no earlier page is logged")
    first = settings.start_of(earlier[-1].day.day)

    def sampled(start: datetime, end: datetime) -> Period:
        all_rows = sum(chunk.rows for chunk in chunks(root, linked, Period(start=start, end=end)))
        return SampledPeriod(start=start, end=end, share=rows / max(all_rows, rows))

    validation = sampled(max(first, seen), start)
    holdout = sampled(start, settled_until(settings, days[-1]))
    split = Split(training=Period(start=UNIX_EPOCH, end=validation.start), validation=validation, holdout=holdout)
    if not all(any(len(chunk.read([])) for chunk in chunks(root, linked, each)) for each in (validation, holdout)):
        raise CannotSplit("too few pages are logged")
    rates = _base_rates(root, linked, split)
    links.add_items([day for day in linked if settings.end_of(day.day) > first])
    return SampleFolder(
        root, _manifest(lake, model="", days=linked, split=split, base_rates=rates, training=settings.training)
    )


def settled_until(settings: Settings, day: date) -> datetime:
    """The day's last pages may still be clicked after midnight."""
    return settings.end_of(day) - timedelta(minutes=settings.features.attribution_minutes)


def _base_rates(root: Path, days: list[SampleDay], split: Split) -> base_rates.BaseRates:
    before_holdout = chunks(root, days, Period(start=UNIX_EPOCH, end=split.holdout.start))
    return base_rates.BaseRates.fit((chunk.day.day, chunk.read(base_rates.COLUMNS)) for chunk in before_holdout)


def _manifest(lake: Lake, **fields: Any) -> Manifest:
    settings, catalog = lake.settings, lake.catalog
    inputs = [*TIME_FEATURES, *catalog.features]
    return Manifest(
        features=settings.features, inputs=inputs, outcomes=catalog.outcomes, timezone=settings.timezone, **fields
    )


def _export_outcome(
    lake: Lake,
    root: Path,
    days: list[SampleDay],
    outcome: OutcomeSpec,
    split: Split,
    parent: ModelCard | None,
    compared: Sequence[ModelCard],
    replayed: list[SampleDay],
) -> OutcomeSplit:
    """Split the outcome's pages, and add its positives to the days that the run may read."""
    start = outcome_watermark(parent, outcome) if parent else UNIX_EPOCH
    seen = max([start, *(outcome_watermark(card, outcome) for card in compared)])
    closed = closed_periods(lake, outcome, [day.day for day in days], split.holdout.end)
    # The holdout reaches back one span, and the level's pages another.
    earliest = min([start, *(period.end - MAX_SPAN for period in closed)]) - MAX_SPAN
    for day in days:
        if _overlaps(lake, day, closed if day in replayed else within(closed, earliest)):
            day.positives[outcome.name] = f"{outcome.table}.{day.day}.parquet"
            write_positives(lake, outcome, day.day, root / day.positives[outcome.name])
    return split_outcome(root, days, outcome.name, closed, split.learned.end, seen=seen, start=start)


def _overlaps(lake: Lake, day: SampleDay, periods: list[Period]) -> bool:
    return bool(within(periods, lake.settings.start_of(day.day), lake.settings.end_of(day.day)))


def _draw_days(links: DayLinks, days: list[SampleDay], rows: int) -> list[SampleDay]:
    """Draw days at random until they hold at least `rows` rows."""
    drawn = []
    for day in Random(str(days[-1].day)).sample(days, len(days)) if days else ():
        if rows > 0:
            drawn.append(day)
            links.add_samples([day])
            rows -= sum(chunk.rows for chunk in chunks(links.root, [day], Period(start=UNIX_EPOCH, end=now())))
    return drawn


def _restate_attributes(lake: Lake, root: Path, days: list[SampleDay]) -> None:
    """Convert all attributes to the names and units of the day after the last, which models will be served with."""
    for log, entity in {"items": "item", "users": "user"}.items():
        for upcoming in visible_snapshot(lake, log, days[-1].day + timedelta(days=1)):
            snapshots = {day.day: visible_snapshot(lake, log, day.day)[0] for day in days}
            if others := {old.version: old for old in snapshots.values() if old.version != upcoming.version}:
                after = attribute_drift.profile(lake, upcoming, log)
                changes = {
                    version: attribute_drift.changes(attribute_drift.profile(lake, old, log), after)
                    for version, old in others.items()
                }
                for day in days:
                    for name in day.items if entity == "item" else day.samples:
                        attribute_drift.restate(root / name, entity, changes.get(snapshots[day.day].version, []))
