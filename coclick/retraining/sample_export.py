"""Exporting samples to the folder that a training job reads."""

import os
import shutil
from datetime import date, datetime, timedelta
from pathlib import Path
from random import Random

from coclick.retraining import attribute_drift
from coclick.spec.features import TIME_FEATURES
from coclick.storage.lake import Lake
from coclick.storage.records import now
from coclick.storage.snapshots import visible_snapshot
from coclick.training.data import base_rates
from coclick.training.data.samples import REPLAYED_ROWS, Manifest, Period, SampleDay, SampleFolder, chunks
from coclick.training.data.splitting import split_pages
from coclick.training.model_card import ModelCard
from coclick.utils.times import UNIX_EPOCH

DAYS_FOR_BASE_RATES = 7
REPLAY_EVERY_DAYS = 3


def export_samples(
    lake: Lake,
    days: list[date],
    root: Path,
    model: str,
    parent: Path | None = None,
    seen: datetime = UNIX_EPOCH,
    share: float | None = None,
) -> SampleFolder:
    """Hard-link the days' files into `root`, which takes no space and keeps them if the lake replaces them.

    Training data starts where the parent's ended. The holdout starts after `seen`, the latest any compared model saw.
    """
    settings = lake.settings
    days = days[-settings.training.days :]
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)

    def link(table: str, day: date) -> list[str]:
        paths = lake.paths(lake.select(table, [day]))
        names = [f"{table}.{day}.{number}.parquet" for number in range(len(paths))]
        for name, path in zip(names, paths, strict=True):
            (root / name).hardlink_to(path)
        return names

    linked = [
        SampleDay(day=day, samples=link("samples", day), items=link("item_features", day - timedelta(days=1)))
        for day in days
    ]
    # The last day's last pages may still be clicked after midnight.
    settled = settings.end_of(days[-1]) - timedelta(minutes=settings.features.attribution_minutes)
    card = ModelCard.load(parent) if parent else None
    start = card.seen_until if card else UNIX_EPOCH
    split = split_pages(root, linked, settled, share or settings.gate.holdout, seen=seen, start=start)
    unseen = [day for day in linked if settings.end_of(day.day) > start]
    # On sparse logs replay never helps, so try it only occasionally unless a second epoch improved the parent.
    is_due = card is not None and (card.kept_epoch > 1 or (days[-1] - card.fresh_on).days % REPLAY_EVERY_DAYS == 1)
    replays = is_due and settings.training.epochs > 1
    replayed = _draw_days(root, linked[: -len(unseen)], REPLAYED_ROWS * replays)
    needed = [day for day in linked if day in unseen or day in replayed]

    counted = [day for day in linked if day in needed or day in linked[-DAYS_FOR_BASE_RATES:]]
    before_holdout = chunks(root, counted, Period(start=UNIX_EPOCH, end=split.holdout.start))
    rates = base_rates.BaseRates.fit((chunk.day.day, chunk.read(base_rates.COLUMNS)) for chunk in before_holdout)
    for name in (name for day in linked if day not in needed for name in day.samples + day.items):
        (root / name).unlink()
    _restate_attributes(lake, root, needed)
    if parent:
        shutil.copytree(parent, root / "parent", copy_function=os.link)

    manifest = Manifest(
        model=model,
        parent="parent" if parent else None,
        days=needed,
        split=split,
        base_rates=rates,
        replays=replays,
        features=settings.features,
        inputs=[*TIME_FEATURES, *lake.catalog.features],
        outcomes=lake.catalog.outcomes,
        timezone=settings.timezone,
        # The launcher command may contain a host or a secret, and the manifest is copied into the model.
        training=settings.training.model_copy(update={"launcher": []}),
    )
    folder = SampleFolder(root, manifest)
    folder.save()
    return folder


def _draw_days(root: Path, days: list[SampleDay], rows: int) -> list[SampleDay]:
    """Draw days at random until they hold at least `rows` rows."""
    drawn = []
    for day in Random(str(days[-1].day)).sample(days, len(days)) if days else ():
        if rows > 0:
            drawn.append(day)
            rows -= sum(chunk.rows for chunk in chunks(root, [day], Period(start=UNIX_EPOCH, end=now())))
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
