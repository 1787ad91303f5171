"""Clicks, page views and candidates: staged file by file, then merged into the lake day by day."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import date

from coclick.engines.duckdb import Engine
from coclick.engines.parallel import ParallelMap
from coclick.ingest.deduplication import KEYS, merge_day
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.rows import BEFORE_START
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.rewrites import rewritten_rows
from coclick.ingest.staging import Contents, Staging
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition, Rewrite
from coclick.utils.progress import log, progress_bar

# Staged rows are written out once there is one for every so many bytes of DuckDB's memory. Spilling them costs more.
BYTES_A_ROW = 400
# But a day that is written early and then gets more rows is written again, which must stay a small share of the work.
MAX_REWRITTEN = 0.25


class EventIngest:
    """Stages one log's files, and writes their days as partitions that are not yet committed."""

    def __init__(
        self, engine: Engine, lake: Lake, quarantine: Quarantine, log: str, replaced: Set[date], earlier: Deliveries
    ) -> None:
        self.engine, self.lake, self.quarantine, self.log, self.replaced = engine, lake, quarantine, log, replaced
        self.settings, self.earlier = lake.settings, earlier
        self.staging = Staging(engine, self.settings, log)
        self.deliveries: dict[int, Delivery] = {}
        self.staged: Counter[date] = Counter()  # the usable rows that are not written yet; a day may have none
        self.written: dict[date, Partition] = {}
        self.rewrites: list[Rewrite] = []
        self.expired = 0  # rows of days that retention has removed

    def stage(
        self, files: Sequence[LogFile], only: Mapping[str, set[date]], parallel_map: ParallelMap | None = None
    ) -> Iterator[list[Delivery]]:
        """Parse the files, some at a time, keeping all their rows or, for those named in `only`, some days'."""
        with progress_bar(f"Reading {self.log}", sum(file.size for file in files)) as advance:
            for batch in self.staging.add(dict(enumerate(files, len(self.deliveries) + 1)), parallel_map):
                for number, contents in batch.items():
                    self.deliveries[number] = self._account_for(number, contents, only.get(contents.file.name))
                    advance(contents.file.size)
                yield [self.deliveries[number] for number in batch]

    def make_room(self) -> None:
        rows = self.staged.total()
        rewritten = sum(self.written[day].rows for day in self.staged.keys() & self.written.keys())
        if rows * BYTES_A_ROW > self.engine.memory_bytes and rewritten <= MAX_REWRITTEN * rows:
            self._write(self.staged)

    def finish(self) -> None:
        emptied = self.replaced & self.lake.partitions[self.log].keys() - self.written.keys()
        self._write(self.staged.keys() | emptied)

    def _write(self, days: Iterable[date]) -> None:
        # What was read last is still in memory.
        for day in sorted(days, reverse=True):
            draft = self.written.get(day)
            stored = None if day in self.replaced else self.lake.partitions[self.log].get(day)
            self.written[day] = partition = self._merged(day, draft or stored)
            if stored:
                partition.lineage_digest = stored.lineage_digest  # late events
            self.lake.discard([draft] if draft else [])
        self.staged.clear()
        self.staging.clear()

    def _merged(self, day: date, previous: Partition | None) -> Partition:
        self.engine.expose("stored", self.log, self.lake.paths([previous] if previous else []))
        self.engine.run(f"""
            CREATE OR REPLACE TEMP VIEW delivered AS
            SELECT * EXCLUDE (day), 0 AS delivery, {KEYS[self.log]} AS key FROM stored
            UNION ALL BY NAME
            SELECT * EXCLUDE (ordinal, reason, unread_time) FROM {self.staging.table}
            WHERE reason IS NULL AND {self._during(day)}""")
        rows = self.staged[day] + (previous.rows if previous else 0)
        partition, duplicates = merge_day(self.engine, self.lake, self.log, day, rows)
        for number, rows in duplicates.items():
            self.deliveries[number].accepted -= rows
            self.deliveries[number].duplicates += rows
        return partition

    def _account_for(self, number: int, contents: Contents, only: set[date] | None) -> Delivery:
        file, days = contents.file, set(contents.days)
        if file.growing:
            log.info("%s is still being written, so only its whole lines are read.", file.name)
        if contents.float_id:
            log.warning(
                "%s has ids such as %s, which differ from the same ids without .0 in other files. If they were "
                "whole numbers, export them as such and run with --reingest.",
                file.name,
                contents.float_id,
            )
        # A row with no readable time counts against the day that most of its file is about.
        usual_day = max(sorted(days), key=contents.days.__getitem__, default=UNDATED)
        if not contents.rows and file.named_day and file.named_day >= self.settings.logs.start:
            days, usual_day = {file.named_day}, file.named_day
        filed = [(row, day or usual_day) for row, day in contents.rejected]
        if only is not None:
            for day in days - only:
                self.engine.run(f"DELETE FROM {self.staging.table} WHERE delivery = {number} AND {self._during(day)}")
            days &= only
            filed = [(row, day) for row, day in filed if day in only]
        expired = {day for day in days if day < self.lake.horizon}
        self.expired += sum(contents.days[day] for day in expired)
        days -= expired
        held = {day for day in days - self.replaced if self._hold_if_rewritten(number, file, day)}
        filed = [(row, day) for row, day in filed if day not in expired | held]

        usable = Counter({day: contents.rows[day, None] for day in days - held})
        self.staged.update(usable)
        self.quarantine.add(file, [row for row, _ in filed], [day for _, day in filed])
        delivery = file.delivery()
        # Writing moves those that turn out not to be new from accepted to duplicates.
        delivery.accepted, delivery.quarantined = usable.total(), len(filed)
        delivery.days = {str(day): rows for day, rows in usable.items()}
        if contents.rows[UNDATED, BEFORE_START]:
            delivery.start = self.settings.logs.start
        return delivery

    def _hold_if_rewritten(self, number: int, file: LogFile, day: date) -> bool:
        rows = f"{self.staging.table} WHERE delivery = {number} AND reason IS NULL AND {self._during(day)}"
        stored, before = self.lake.partitions[self.log].get(day), self.earlier.rows_before(self.log, file.name, day)
        if not stored or not (replaced := rewritten_rows(self.engine, self.lake, file, stored, before, rows)):
            return False
        self.engine.run(f"DELETE FROM {rows}")
        self.rewrites.append(Rewrite(day, self.log, file.name, file.stamp, replaced))
        return True

    def _during(self, day: date) -> str:
        start, end = self.settings.start_of(day), self.settings.end_of(day)
        return f"event_time >= TIMESTAMPTZ '{start}' AND event_time < TIMESTAMPTZ '{end}'"
