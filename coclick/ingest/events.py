"""Clicks, page views, candidates and outcomes: staged file by file, then merged into the lake day by day."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import date

from coclick.engines.duckdb import Engine
from coclick.engines.parallel import ParallelMap
from coclick.ingest.declaration_check import Unparsed, note_unparsed
from coclick.ingest.declared import recipe_of
from coclick.ingest.deduplication import key_hash, merge_day
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.files import LogFile, TablePart
from coclick.ingest.log_settings import is_outcome_log
from coclick.ingest.parsing.rows import BEFORE_START
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.rewrites import rewritten_rows
from coclick.ingest.staging import FileSummary, Staging
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition, Rewrite
from coclick.utils.progress import log, progress_bar

# Staged rows are written out once they fill DuckDB's memory at this size each, since spilling them costs more.
BYTES_PER_ROW = 400
# A day that is written early is rewritten if it gets more rows, so rewrites are capped at this share of the work.
MAX_REWRITTEN_SHARE = 0.25


class EventIngest:
    """Stages one log's files, and writes their days as partitions that are not yet committed."""

    def __init__(
        self, engine: Engine, lake: Lake, quarantine: Quarantine, log: str, replaced: Set[date], history: Deliveries
    ) -> None:
        self.engine, self.lake, self.quarantine, self.log, self.replaced = engine, lake, quarantine, log, replaced
        self.settings, self.history = lake.settings, history
        self.reread: Set[date] = set()  # the days that are replaced because a table has changed
        self.staging = Staging(engine, self.settings, log)
        self.declared, self.numbered = self.staging.declared, 0
        self.unparsed: Unparsed = {}
        self.deliveries: dict[int, Delivery] = {}
        self.staged: Counter[date] = Counter()  # the usable rows that are not written yet; a day may have none
        self.written: dict[date, Partition] = {}
        self.rewrites: list[Rewrite] = []
        self.expired = 0  # rows of days that retention has removed

    def stage(
        self, files: Sequence[LogFile], only_days: Mapping[str, set[date]], parallel_map: ParallelMap | None = None
    ) -> Iterator[list[Delivery]]:
        """Parse the files in batches. For a file named in `only_days`, keep just the rows of those days."""
        numbered = dict(enumerate(files, self.numbered + 1))
        self.numbered += len(files)
        # An outcome's log must not stop the days. Its first files are an exception, since they test its settings.
        is_optional = is_outcome_log(self.log) and not (self.replaced or self.reread) and self.lake.partitions[self.log]
        with progress_bar(f"Reading {self.log}", sum(file.size for file in files)) as advance:
            for batch in (
                self.staging.add_readable(numbered) if is_optional else self.staging.add(numbered, parallel_map)
            ):
                for number, summary in batch.items():
                    self.deliveries[number] = self._record_delivery(number, summary, only_days.get(summary.file.name))
                    advance(summary.file.size)
                yield [self.deliveries[number] for number in batch]

    def flush_if_full(self) -> None:
        rows = self.staged.total()
        rewritten = sum(self.written[day].rows for day in self.staged.keys() & self.written.keys())
        # Which days are replaced is known only once all of a table's new parts have been read.
        if (
            not self.reread
            and rows * BYTES_PER_ROW > self.engine.memory_bytes
            and rewritten <= MAX_REWRITTEN_SHARE * rows
        ):
            self._write(self.staged)

    def finish(self) -> None:
        emptied = (self.replaced | self.reread) & self.lake.partitions[self.log].keys() - self.written.keys()
        self._write(self.staged.keys() | emptied)

    def record_readings(self, summary: FileSummary) -> dict[str, int | None]:
        """Warn of a file's bad cells, and return its Delivery.declared."""
        counts = {}
        for column in self.declared:
            reading = summary.readings.get(column.key)
            note_unparsed(summary.file, column, reading, self.unparsed)
            counts[column.key] = reading.parsed if reading else None
        return counts

    def has_stale_column(self, day: date) -> bool:
        return bool(self._stale_columns(self.written.get(day) or self.lake.partitions[self.log][day]))

    def expose_stored(self, partition: Partition | None) -> None:
        """Define the view `stored`, with only the log's current columns."""
        self.engine.expose("stored_files", self.log, self.lake.paths([partition] if partition else []))
        stale = self._stale_columns(partition) if partition else []
        columns = [
            f"CASE WHEN false THEN {name} END AS {name}" if name in stale else name
            for name in self.lake.catalog.schema(self.log)
        ]
        self.engine.run(f"CREATE OR REPLACE VIEW stored AS SELECT {', '.join(columns)} FROM stored_files")

    def _stale_columns(self, partition: Partition) -> list[str]:
        """The flags that were read from another column than the one that is declared now."""
        written = partition.recipe.get("declared", {})
        return [column.name for column in self.declared if written.get(column.name, column.key) != column.key]

    def _write(self, days: Iterable[date]) -> None:
        # What was read last is still in memory.
        for day in sorted(days, reverse=True):
            draft = self.written.get(day)
            stored = None if day in self.replaced else self.lake.partitions[self.log].get(day)
            self.written[day] = partition = self._merge(day, draft or (None if day in self.reread else stored))
            if stored and (day not in self.reread or self._has_all_rows(partition, stored)):
                partition.lineage_digest = stored.lineage_digest  # late events
            self.lake.discard([draft] if draft else [])
        self.staged.clear()
        self.staging.clear()

    def _has_all_rows(self, partition: Partition, stored: Partition) -> bool:
        if partition.version == stored.version:
            return True
        self.expose_stored(stored)
        self.engine.expose("merged_files", self.log, self.lake.paths([partition]))
        columns = ", ".join(self.lake.catalog.schema(self.log))
        return not self.engine.rows(f"FROM stored EXCEPT SELECT {columns} FROM merged_files LIMIT 1")

    def _merge(self, day: date, previous: Partition | None) -> Partition:
        self.expose_stored(previous)
        unread = "".join(f", {column.unread}" for column in self.declared)
        self.engine.run(f"""
            CREATE OR REPLACE TEMP VIEW delivered AS
            SELECT *, 0 AS delivery, {key_hash(self.log)} AS key FROM stored
            UNION ALL BY NAME
            SELECT * EXCLUDE (ordinal, reason, unread_time{unread}) FROM {self.staging.table}
            WHERE reason IS NULL AND {self.day_filter(day)}""")
        rows = self.staged[day] + (previous.rows if previous else 0)
        partition, duplicates = merge_day(self.engine, self.lake, self.log, day, rows)
        partition.recipe = recipe_of(self.declared)
        for number, rows in duplicates.items():
            self.deliveries[number].accepted -= rows
            self.deliveries[number].duplicates += rows
        return partition

    def _record_delivery(self, number: int, summary: FileSummary, only_days: set[date] | None) -> Delivery:
        file, days = summary.file, set(summary.days)
        if file.growing:
            log.info("%s is still being written, so only its complete lines are read.", file.name)
        if summary.float_id:
            log.warning(
                "%s has ids such as %s, which differ from the same ids without .0 in other files. If they were "
                "integers, export them as such and run with --reingest.",
                file.name,
                summary.float_id,
            )
        # A row with no readable time counts against its file's most common day.
        main_day = max(sorted(days), key=summary.days.__getitem__, default=UNDATED)
        if not summary.rows and file.named_day and file.named_day >= self.settings.logs.start:
            days, main_day = {file.named_day}, file.named_day
        rejected = [(row, day or main_day) for row, day in summary.rejected]
        if only_days is not None:
            for day in days - only_days:
                unwanted = f"{self.staging.table} WHERE delivery = {number} AND {self.day_filter(day)}"
                self.engine.run(f"DELETE FROM {unwanted}")
            days &= only_days
            rejected = [(row, day) for row, day in rejected if day in only_days]
        expired = {day for day in days if day < self.lake.horizon}
        self.expired += sum(summary.days[day] for day in expired)
        days -= expired
        added_to = set() if isinstance(file, TablePart) else days - self.replaced - self.reread
        on_hold = {day for day in added_to if self._hold_if_rewritten(number, file, day)}
        rejected = [(row, day) for row, day in rejected if day not in expired | on_hold]

        usable = Counter({day: summary.rows[day, None] for day in days - on_hold})
        self.staged.update(usable)
        self.quarantine.add(file, [row for row, _ in rejected], [day for _, day in rejected])
        delivery = file.delivery()
        # The merge later moves rows that are not new from accepted to duplicates.
        delivery.accepted, delivery.quarantined = usable.total(), len(rejected)
        delivery.days = {str(day): rows for day, rows in usable.items()}
        delivery.declared, delivery.left_out = self.record_readings(summary), summary.left_out
        if summary.rows[UNDATED, BEFORE_START]:
            delivery.start = self.settings.logs.start
        return delivery

    def _hold_if_rewritten(self, number: int, file: LogFile, day: date) -> bool:
        rows = f"{self.staging.table} WHERE delivery = {number} AND reason IS NULL AND {self.day_filter(day)}"
        stored, before = self.lake.partitions[self.log].get(day), self.history.rows_before(self.log, file.name, day)
        if not stored or not (replaced := rewritten_rows(self.engine, self.lake, file, stored, before, rows)):
            return False
        if is_outcome_log(self.log):
            advice = f"Both versions are kept; `coclick run --day {day} --reingest` keeps only the new one"
            log.warning("%s has replaced %s of its rows for %s. %s.", file.name, f"{replaced:,}", day, advice)
            return False
        self.engine.run(f"DELETE FROM {rows}")
        self.rewrites.append(Rewrite(day, self.log, file.name, file.stamp, replaced))
        return True

    def day_filter(self, day: date) -> str:
        start, end = self.settings.start_of(day), self.settings.end_of(day)
        return f"event_time >= TIMESTAMPTZ '{start}' AND event_time < TIMESTAMPTZ '{end}'"
