"""Ingest: log files into the lake. It only adds, and one run commits all of its files or none."""

import itertools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from coclick.errors import CoclickError
from coclick.ingest.attributes import AttributeIngest, by_snapshot
from coclick.ingest.columns import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.ingest.events import EventIngest
from coclick.ingest.files import LogFile, find_files
from coclick.ingest.quarantine import Quarantine
from coclick.progress import Stage, counted, track
from coclick.settings import Settings
from coclick.storage.engine import Engine, connect, query_text
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Delivery, Fact, Partition
from coclick.storage.schemas import LAKE_FORMAT

# Staged rows fill whatever DuckDB is given before they spill, so room is left for the rest of the process.
MEMORY_SHARE = 0.6


def ingest(settings: Settings, days: Collection[date] = (), reingest: bool = False) -> dict[str, int]:
    """Store the rows of every new or changed file, whichever days they fall on, and count them.

    `days` must each have logs. Late events of theirs then rebuild all that depends on them, however old,
    and with `reingest` they are replaced by what the files now hold.
    """
    stage = Stage("ingest")
    with exclusive(settings, "ingest"), connect(settings, MEMORY_SHARE) as engine:
        run = _Run(engine, Lake(settings), set(days), set(days) if reingest else set())
        try:
            run.read_events()
            run.read_attributes()
            run.partitions += run.quarantine.write(run.replaced)
        except BaseException:
            run.lake.discard(run.partitions)
            raise
        run.commit()
    counts = {name: sum(getattr(each, name) for each in run.read) for name in ("accepted", "duplicates", "quarantined")}
    if run.read:
        stage.done(
            f"{counted(len(run.read), 'file')}: " + ", ".join(f"{rows:,} {name}" for name, rows in counts.items())
        )
    return counts


def logged_days(lake: Lake) -> list[date]:
    """The days that have clicks or page views."""
    days = lake.partitions["clicks"].keys() | lake.partitions["page_views"].keys()
    return sorted(day for day in days if day >= lake.settings.logs.start)


class _Run:
    def __init__(self, engine: Engine, lake: Lake, named: set[date], replaced: set[date]) -> None:
        self.engine, self.lake, self.named, self.replaced = engine, lake, named, replaced
        self.settings = lake.settings
        self.known = lake.ledger.all(Delivery)
        self.by_stamp = {(each.log, each.file, each.stamp): each for each in self.known}
        # Empty files are all alike, and each may stand for a day of its own.
        filled = [each for each in self.known if each.accepted or each.duplicates or each.quarantined]
        self.by_content = {(each.log, each.content): each for each in filled}
        self.quarantine = Quarantine(engine, lake)
        self.days = set(logged_days(lake)) - replaced
        self.partitions: list[Partition] = []
        self.read: list[Delivery] = []
        self.records: list[Delivery] = []
        engine.run(query_text("ingest/parsers"))

    def read_events(self) -> None:
        logs = {log: EventIngest(self.engine, self.lake, self.quarantine, log) for log in EVENT_LOGS}
        files = [file for log in EVENT_LOGS for file in find_files(self.settings, log)]
        if not self.settings.logs_path.is_dir() or not (files or self.known):
            raise CoclickError(
                f"There are no logs in {self.settings.logs_path}. Put them in its clicks/ and page_views/ folders, "
                "or point logs.path at them."
            )
        with ThreadPoolExecutor() as pool:  # each file keeps its hash
            list(pool.map(lambda file: file.content, itertools.filterfalse(self._is_untouched, files)))
        for file in track(files, "Reading logs"):
            self._read_events_of(file, logs[file.log])

        self.days |= logs["clicks"].days | logs["page_views"].days
        start = self.settings.logs.start
        if missing := sorted(self.named - self.days):
            raise CoclickError(
                f"There are no logs for {missing[0]} in {self.settings.logs_path}"
                + (f", or they are before logs.start ({start})" if missing[0] < start else "")
                + ". Deliver them and run again; nothing was stored."
            )
        touched = [
            (log, day)
            for log in logs.values()
            for day in sorted(log.days | (self.replaced & self.lake.partitions[log.log].keys()))
        ]
        # What was read last is still in memory.
        for log, day in track(touched[::-1], "Storing logs"):
            self.partitions.append(log.write(day, replace=day in self.replaced))

    def read_attributes(self) -> None:
        newest = max(filter(self.settings.is_finished, self.days), default=None)
        for log in ATTRIBUTE_LOGS:
            attributes = AttributeIngest(self.engine, self.lake, self.quarantine, log)
            for day, files in by_snapshot(find_files(self.settings, log)).items():
                if all(map(self._is_untouched, files)) and not self.replaced:
                    continue
                partition, deliveries = attributes.write(files, day or attributes.in_force_from(files, newest))
                self.read += deliveries
                self.records += deliveries
                latest = self.lake.select(log)[-1:]
                if partition and not day and latest and latest[0].version == partition.version:
                    self.lake.discard([partition])
                elif partition:
                    self.partitions.append(partition)

    def commit(self) -> None:
        changed = {(partition.table, partition.day): partition for partition in self.partitions}
        for log in EVENT_LOGS:
            for day in self.named:
                partition = changed.get((log, day)) or self.lake.partitions[log].get(day)
                if partition and partition.basis != partition.version:
                    partition.basis = partition.version
                    changed[log, day] = partition
        if changed or self.records:
            facts = [
                Fact(name="lake_format", value=str(LAKE_FORMAT)),
                Fact(name="timezone", value=self.settings.timezone.key),
            ]
            self.lake.commit(list(changed.values()), also=[*self.records, *facts])

    def _read_events_of(self, file: LogFile, events: EventIngest) -> None:
        earlier = self.by_stamp.get((file.log, file.name, file.stamp)) or self._as_repeat(file)
        cut_short = earlier and earlier.start and earlier.start > self.settings.logs.start
        if earlier and not cut_short:
            if self.replaced:
                self.read.append(events.stage(file, only=self.replaced))
            return
        delivery = events.stage(file)
        if earlier:
            self.quarantine.reconsider(file)
            # The new record replaces the old one, and the rows accepted then are no duplicates.
            delivery.accepted += earlier.accepted
            delivery.duplicates -= earlier.accepted
        self.read.append(delivery)
        self.records.append(delivery)
        if delivery.accepted or delivery.quarantined:
            self.by_content[file.log, delivery.content] = delivery

    def _as_repeat(self, file: LogFile) -> Delivery | None:
        """Its record, if these very bytes were read before under any name. They need not be hashed again."""
        if not (original := self.by_content.get((file.log, file.content))):
            return None
        record = original if original.file == file.name else file.delivery()
        record.stamp, record.start = file.stamp, original.start
        self.records.append(record)
        return record

    def _is_untouched(self, file: LogFile) -> bool:
        return (file.log, file.name, file.stamp) in self.by_stamp
