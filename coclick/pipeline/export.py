"""Laying samples out as the folder that a training job reads."""

import os
import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

from coclick.storage.lake import Lake
from coclick.training.card import Card
from coclick.training.samples import DAWN, Manifest, SampleDay, SampleFolder
from coclick.training.splitting import split_pages


def export_samples(
    lake: Lake,
    days: list[date],
    root: Path,
    model: str,
    parent: Path | None = None,
    seen: datetime = DAWN,
    share: float | None = None,
) -> SampleFolder:
    """Link the days' files into `root`, which costs no space and keeps them while the lake moves on.

    Learning begins where the parent's ended, and the holdout after what any compared model has `seen`.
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
    # The last day's last pages may yet be clicked after midnight.
    settled = settings.end_of(days[-1]) - timedelta(minutes=settings.features.attribution_minutes)
    start = Card.load(parent).seen_until if parent else DAWN
    split = split_pages(root, linked, settled, share or settings.gate.holdout, seen=seen, start=start)
    needed = [day for day in linked if settings.end_of(day.day) > start]
    for day in linked[: len(linked) - len(needed)]:
        for name in day.samples + day.items:
            (root / name).unlink()
    if parent:
        shutil.copytree(parent, root / "parent", copy_function=os.link)

    manifest = Manifest(
        model=model,
        parent="parent" if parent else None,
        days=needed,
        split=split,
        features=settings.features,
        # The launcher's words may hold a host or a secret, and this is copied into the model.
        training=settings.training.model_copy(update={"launcher": []}),
    )
    folder = SampleFolder(root, manifest)
    folder.save()
    return folder
