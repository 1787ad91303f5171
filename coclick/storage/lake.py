"""The lake: immutable Parquet files by table and day. A partition is replaced by moving its pointer in the ledger."""

import os
import uuid
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from coclick.digest import digest
from coclick.settings import Settings
from coclick.storage.engine import Engine, file_literal, literal
from coclick.storage.ledger import Ledger
from coclick.storage.records import Partition, Record, RetiredFile, now
from coclick.storage.schemas import SCHEMAS

# How long a replaced file stays, for a query or a build that began before it was replaced.
READER_GRACE = timedelta(hours=12)

# Training reads samples a row group at a time, so their size bounds its memory.
ROW_GROUP_ROWS = {"samples": 8192, "user_features": 16_384}


class Lake:
    """The lake as it stood when opened, plus what was committed through this object since."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root = settings.home / "lake"
        self.ledger = Ledger(settings)
        self.partitions: dict[str, dict[date, Partition]] = {table: {} for table in SCHEMAS}
        for partition in self.ledger.all(Partition):
            self.partitions[partition.table][partition.day] = partition

    def select(self, table: str, days: Iterable[date] | None = None) -> list[Partition]:
        """Those of the table's partitions that exist, for the days given or for all."""
        stored = self.partitions[table]
        return [stored[day] for day in (sorted(stored) if days is None else days) if day in stored]

    def paths(self, partitions: Iterable[Partition]) -> list[Path]:
        return [self.root / file for partition in partitions for file in partition.files]

    def expose(self, engine: Engine, table: str, days: Iterable[date] | None = None, view: str | None = None) -> None:
        engine.expose(view or table, table, self.paths(self.select(table, days)))

    def write(self, engine: Engine, table: str, day: date, query: str, /, **values: Any) -> Partition:
        """Write a query's rows as a new partition, which nobody sees until it is committed."""
        file = f"{table}/{day}/{uuid.uuid4().hex}.parquet"
        path = self.root / file
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = ", ".join(f"{name}::{kind} AS {name}" for name, kind in SCHEMAS[table].items())
        options = f"FORMAT parquet, ROW_GROUP_SIZE {ROW_GROUP_ROWS.get(table, 122_880)}"
        try:
            copy = f"COPY (SELECT $day AS day, {columns} FROM ({query})) TO {literal(path)} ({options})"
            engine.run(copy, **{**values, "day": day})
            # On the disk before the ledger names it: after a power cut, the logs may no longer be there to read.
            with path.open("rb") as written:
                os.fsync(written.fileno())
            stored = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
            rows, checksum = engine.row(f"SELECT count(*), sum(hash(hash(stored))) FROM {stored} AS stored")
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        version = digest(rows, checksum)
        previous = self.partitions[table].get(day)
        if previous and previous.version == version and all(path.exists() for path in self.paths([previous])):
            path.unlink()
            return Partition(table=table, day=day, files=previous.files, rows=rows, version=version, basis=version)
        return Partition(table=table, day=day, files=[file], rows=rows, version=version, basis=version)

    def commit(self, partitions: Sequence[Partition], also: Iterable[Record] = ()) -> None:
        """Move the pointers, and save the other records, all at once."""
        retired = [
            RetiredFile(path=file)
            for partition in partitions
            for previous in self.select(partition.table, [partition.day])
            for file in previous.files
            if file not in partition.files
        ]
        self.ledger.save(*partitions, *retired, *also)
        for partition in partitions:
            self.partitions[partition.table][partition.day] = partition

    def discard(self, partitions: Iterable[Partition]) -> None:
        """Remove the files of partitions that were written but will not be committed."""
        for partition in partitions:
            current = self.paths(self.select(partition.table, [partition.day]))
            for path in self.paths([partition]):
                if path not in current:
                    path.unlink()

    def sweep(self) -> None:
        """Remove replaced files that no reader can still be using."""
        with self.ledger.transaction() as session:
            for retired in session.query(RetiredFile).where(RetiredFile.retired_at < now() - READER_GRACE):
                (self.root / retired.path).unlink(missing_ok=True)
                session.delete(retired)
