"""Days of the lake as hard links in a folder of samples. A file in a bucket is fetched only when it is linked."""

import shutil
from datetime import date, timedelta
from pathlib import Path

from coclick.storage.lake import Lake
from coclick.training.data.samples import SampleDay

DAY = timedelta(days=1)


class DayLinks:
    def __init__(self, lake: Lake, days: list[date], root: Path) -> None:
        self.lake, self.root = lake, root
        self.days = [
            SampleDay(day=day, samples=self._names("samples", day), items=self._names("item_features", day - DAY))
            for day in days
        ]
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)

    def add_samples(self, days: list[SampleDay]) -> None:
        self._link("samples", [day.day for day in days])

    def add_items(self, days: list[SampleDay]) -> None:
        self._link("item_features", [day.day - DAY for day in days])

    def _names(self, table: str, day: date) -> list[str]:
        files = [file for partition in self.lake.select(table, [day]) for file in partition.files]
        return [f"{table}.{day}.{number}.parquet" for number in range(len(files))]

    def _link(self, table: str, days: list[date]) -> None:
        names = [name for day in days for name in self._names(table, day)]
        for name, path in zip(names, self.lake.paths(self.lake.select(table, days)), strict=True):
            if not (self.root / name).exists():
                (self.root / name).hardlink_to(path)
