"""Ingest: log files into the lake. It only adds, and one run commits all of its files or none."""

from collections.abc import Collection
from datetime import date
from typing import Literal

from coclick.engines.duckdb import Engine, connect
from coclick.engines.parallel import ParallelMap
from coclick.errors import CoclickError
from coclick.ingest.attributes import AttributeIngest, by_snapshot
from coclick.ingest.backfill import backfill
from coclick.ingest.columns import LAYOUTS
from coclick.ingest.declaration_check import Unparsed, require_declared_columns
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.events import EventIngest
from coclick.ingest.files import LogFile, hash_all
from coclick.ingest.log_settings import patterns_of, section_of
from coclick.ingest.logged_days import DAY_LOGS, logged_days
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.repair import restore_from_logs
from coclick.ingest.rewrites import require_source_files
from coclick.ingest.sources import find_files
from coclick.ingest.staging import MEMORY_SHARE
from coclick.ingest.table_changes import TableChanges, days_of
from coclick.settings import Settings
from coclick.spec.schemas import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Delivery, Fact, Partition, Rewrite
from coclick.storage.snapshots import is_dated
from coclick.utils.progress import StageTimer, log, pluralize
from coclick.utils.scratch import scratch_folder

# Whether to replace the days named. Rows whose files are gone are deleted only on request.
type Reingest = bool | Literal["discard missing"]


def ingest(
    settings: Settings, days: Collection[date] = (), reingest: Reingest = False, parallel_map: ParallelMap | None = None
) -> dict[str, int]:
    """Store the rows of every new or changed file, whichever days they fall on, and count them.

    Each of `days` must have logs. Their late events then rebuild everything that depends on them, however old,
    and `reingest` replaces them with what the files now hold. `parallel_map` parses the files in other processes.
    """
    stage = StageTimer("ingest")
    with exclusive(settings, "ingest"), scratch_folder(settings.home) as cache_dir:
        lake = Lake(settings)
        history, logs = Deliveries(lake), (*LAYOUTS, *lake.catalog.outcome_logs)
        files = {name: find_files(lake, name, cache_dir, history.records) for name in logs}
        restore_from_logs(lake, files, skip_days=set(days) if reingest else set())
        if reingest == "discard missing":
            lake.drop([lake.partitions[table][day] for table, day in lake.damaged if table in ATTRIBUTE_LOGS])
        run = _Run(lake, history, files, set(days), reingest, parallel_map)
        if run.has_work():
            with connect(settings, MEMORY_SHARE) as engine:
                run.read_and_write(engine)
        else:
            run.require_named_days()
            run.require_declared_columns()
        run.commit()
    outcomes = ("accepted", "duplicates", "quarantined")
    counts = {name: sum(getattr(delivery, name) for delivery in run.read) for name in outcomes}
    if run.read:
        summary = ", ".join(f"{rows:,} {name}" for name, rows in counts.items())
        if left_out := sum(delivery.left_out for delivery in run.read):
            summary += f", {left_out:,} left out by `where` or `query`"
        stage.done(f"{pluralize(len(run.read), 'file')}: {summary}")
    return counts


class _Run:
    def __init__(
        self,
        lake: Lake,
        deliveries: Deliveries,
        files: dict[str, list[LogFile]],
        named_days: set[date],
        reingest: Reingest,
        parallel_map: ParallelMap | None,
    ) -> None:
        self.lake, self.settings, self.files, self.named_days = lake, lake.settings, files, named_days
        self.reingest, self.parallel_map = reingest, parallel_map
        self.replaced = named_days if reingest else set()
        self.rewrites: list[Rewrite] = []
        self.deliveries = deliveries
        self.deliveries.forget_undeclared()
        self.event_logs = [*EVENT_LOGS, *lake.catalog.outcome_logs]
        self.unparsed: Unparsed = {}
        self.days = set(logged_days(lake)) - self.replaced
        self.partitions: list[Partition] = []
        self.read: list[Delivery] = []
        has_tables = any(self.settings.logs.of(name).is_table for name in EVENT_LOGS)
        if not any(files[name] for name in EVENT_LOGS) and not (
            has_tables or (self.deliveries.by_stamp and self.settings.exists_in_logs())
        ):
            raise CoclickError(
                f"There are no logs in {self.settings.logs_path}. Put them in its clicks/ and page_views/ folders, "
                "or point logs.path at them."
            )
        for name in lake.catalog.outcome_logs:
            if not files[name] and not lake.partitions[name] and patterns_of(self.settings, name):
                patterns = ", ".join(patterns_of(self.settings, name))
                log.warning(
                    "%s.files matches nothing yet: %s in %s.", section_of(name), patterns, self.settings.logs_path
                )

    def has_work(self) -> bool:
        for name in self.event_logs:
            keys = self.deliveries.declared_keys(name)
            for record in map(self.deliveries.unchanged, self.files[name]):
                if not record or not self.deliveries.is_fully_read(record) or keys - record.declared.keys():
                    return True
            if self.deliveries.superseded(name, self.files[name]):
                return True
        return bool(self.replaced) or any(map(self._new_snapshots, ATTRIBUTE_LOGS))

    def read_and_write(self, engine: Engine) -> None:
        define_parsers(engine, self.settings)
        quarantine = Quarantine(engine, self.lake)
        try:
            for name in self.event_logs:
                self._store_events(EventIngest(engine, self.lake, quarantine, name, self.replaced, self.deliveries))
            self.require_named_days()
            for name in ATTRIBUTE_LOGS:
                self._store_attributes(AttributeIngest(engine, self.lake, quarantine, name))
            self.require_declared_columns()
            self.partitions += quarantine.write(self.replaced)
        except BaseException:
            self.lake.discard(self.partitions)
            raise

    def require_named_days(self) -> None:
        start = self.settings.logs.start
        if missing := sorted(self.named_days - self.days):
            raise CoclickError(
                f"There are no logs for {missing[0]} in {self.settings.logs_path}"
                + (f", or they are before logs.start ({start})" if missing[0] < start else "")
                + ". Deliver them and run again; nothing was stored."
            )

    def require_declared_columns(self) -> None:
        require_declared_columns(self.settings, self.deliveries, self.files, self.unparsed)

    def commit(self) -> None:
        changed = {(partition.table, partition.day): partition for partition in self.partitions}
        for name in self.event_logs:
            for day in self.named_days:
                partition = changed.get((name, day)) or self.lake.partitions[name].get(day)
                if partition and partition.lineage_digest != partition.version:
                    partition.lineage_digest = partition.version
                    changed[name, day] = partition
        if changed or self.deliveries.new or self.deliveries.removed:
            timezone = Fact(name="timezone", value=self.settings.timezone.key)
            self.lake.commit(
                list(changed.values()),
                also=[*self.deliveries.new, *self.rewrites, timezone],
                removed=self.deliveries.removed,
            )
        # A day stays on hold only while the rewritten file is there.
        stamps = {(file.log, file.name, file.stamp) for name in EVENT_LOGS for file in self.files[name]}
        for rewrite in self.lake.ledger.all(Rewrite):
            if rewrite.day in self.replaced or (rewrite.log, rewrite.file, rewrite.stamp) not in stamps:
                with self.lake.ledger.transaction() as session:
                    session.delete(rewrite)

    def _store_events(self, events: EventIngest) -> None:
        try:
            changes = TableChanges(self.lake, self.deliveries, events.log, self.files[events.log])
            events.reread = changes.days
            unfilled = self._read_events(events)
            read = list(events.deliveries.values())
            for stored in self.lake.select(events.log, self.replaced if self.reingest is True else ()):
                require_source_files(self.lake, self.deliveries, stored, self.files[events.log], read)
            events.reread = changes.settle(self.replaced)
            events.quarantine.drop(changes.gone)
            self.deliveries.replace_days(events.log, self.replaced, read)
            self.rewrites += events.rewrites
            self.days |= events.staged.keys() | events.written.keys() if events.log in DAY_LOGS else set()
            events.finish()
            if unfilled:
                stage = StageTimer("ingest")
                backfill(events, unfilled, self.parallel_map)
                stage.done(
                    f"looked for newly declared columns in {pluralize(len(unfilled), 'earlier file')} of {events.log}"
                )
            self.unparsed |= events.unparsed
        finally:
            self.partitions += events.written.values()
        if events.expired:
            rows = f"{pluralize(events.expired, 'row')} of {events.log}"
            log.warning("Skipped %s from before %s: retention has removed those days.", rows, self.lake.horizon)

    def _read_events(self, events: EventIngest) -> list[tuple[LogFile, Delivery]]:
        """Returns the files that were read before, but not for every declared column, with their records."""
        files = self.files[events.log]
        changed = [file for file in files if not self.deliveries.unchanged(file)]
        hash_all(files if self.replaced else changed, self.parallel_map)
        # Copies wait until their original has been read, and are then recognised as repeats.
        originals = {file.content: file.name for file in reversed(changed)}
        copies = {file.name: file for file in changed if originals[file.content] != file.name}
        seen = self._stage(events, [file for file in files if file.name not in copies])
        seen += self._stage(events, list(copies.values()))
        keys = self.deliveries.declared_keys(events.log)
        return [(file, record) for file, record in seen if keys - record.declared.keys()]

    def _stage(self, events: EventIngest, files: list[LogFile]) -> list[tuple[LogFile, Delivery]]:
        """Returns the files that keep their records."""
        earlier = {file.name: self.deliveries.unchanged(file) or self.deliveries.record_if_seen(file) for file in files}
        only = {
            name: self.replaced | (days_of([record]) & events.reread if events.reread else set())
            for name, record in earlier.items()
            if record and self.deliveries.is_fully_read(record)
        }
        wanted = [file for file in files if only.get(file.name, True)]
        for batch in events.stage(wanted, only, self.parallel_map):
            self.read += batch
            for delivery in (delivery for delivery in batch if delivery.file not in only):
                if record := earlier[delivery.file]:
                    events.quarantine.reconsider(delivery)
                    # The new record replaces the old one, and the rows accepted then do not count as duplicates.
                    delivery.accepted += record.accepted
                    delivery.duplicates -= record.accepted
                self.deliveries.add(delivery)
            events.flush_if_full()
        return [(file, record) for file in files if file.name in only and (record := earlier[file.name])]

    def _new_snapshots(self, name: str) -> dict[date | None, list[LogFile]]:
        # Of the snapshots before the horizon, retention keeps the one that is still in effect.
        oldest = max((day for day in self.lake.partitions[name] if day < self.lake.horizon), default=date.min)
        keys = self.deliveries.declared_keys(name)

        def is_read(file: LogFile) -> bool:
            record = self.deliveries.unchanged(file)
            return record is not None and record.declared.keys() == keys

        return {
            day: files
            for day, files in by_snapshot(self.files[name]).items()
            if (day or date.max) >= oldest and (self.replaced or not all(map(is_read, files)))
        }

    def _store_attributes(self, attributes: AttributeIngest) -> None:
        for day, files in self._new_snapshots(attributes.log).items():
            newest = max(filter(self.settings.is_finished, self.days), default=None)
            # A snapshot whose files have not changed is read for its new types, and keeps the days that it serves.
            is_retyped = not self.replaced and all(map(self.deliveries.unchanged, files))
            undated = [each.day for each in self.lake.select(attributes.log) if is_retyped and not is_dated(each)]
            effective = day or max(undated, default=None) or attributes.effective_from(files, newest)
            partition, deliveries = attributes.write(files, effective, is_dated=bool(day))
            self.unparsed |= attributes.unparsed
            self.read += [] if is_retyped else deliveries
            self.deliveries.new += deliveries
            self.deliveries.remove(gone := self.deliveries.superseded(attributes.log, self.files[attributes.log]))
            attributes.quarantine.drop(gone)
            latest = self.lake.select(attributes.log)[-1:]
            if partition and not day and latest and latest[0].version == partition.version:
                self.lake.discard([partition])
            elif partition:
                self.partitions.append(partition)
