"""Parsing an event log's files into one DuckDB table, with a summary of each file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

from coclick.engines.duckdb import Engine, connect
from coclick.engines.parallel import ParallelMap, map_in_parallel
from coclick.engines.sql import file_literal
from coclick.errors import CoclickError
from coclick.ingest.declared import Reading, declared_columns
from coclick.ingest.files import NOTHING_STORED, LogFile
from coclick.ingest.parsing import times
from coclick.ingest.parsing.rows import BEFORE_START, BLANK, IN_THE_FUTURE, UNREADABLE_TIME, ParsedFile, parse_batch
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.readers import Rejected, read, reporting_errors
from coclick.settings import Settings
from coclick.spec.queries import literal
from coclick.spec.schemas import UNDATED
from coclick.utils.progress import log as logger

# Staged rows fill whatever DuckDB is given before they spill, so room is left for the rest of the process.
MEMORY_SHARE = 0.6
# A file untouched for this long is no longer being written.
IDLE_AFTER = timedelta(minutes=10)
# Every zone's days begin on a quarter of an hour, and finding the day of each row would be slow.
QUARTER_SECONDS = 900
QUARTER = f"epoch_us(event_time) // {QUARTER_SECONDS * 10**6}"
# Planning the parser's query takes as long as running it on a megabyte, so small files share one.
BATCH_BYTES, BATCH_FILES = 4_000_000, 200

# Files by their numbers, which their rows carry as `delivery`.
type Batch = dict[int, LogFile]


@dataclass
class FileSummary:
    """What a file holds. A row's day is None if it has no time, and UNDATED if that is out of bounds."""

    file: LogFile
    rows: Counter[tuple[date | None, str | None]] = field(default_factory=Counter)  # by day and reason
    rejected: list[tuple[Rejected, date | None]] = field(default_factory=list)
    ends_mid_line: bool = False
    left_out: int = 0
    float_id: str | None = None  # such as user_id = 7.0
    readings: dict[str, Reading] = field(default_factory=dict)  # by the key of each declared column that it has

    @property
    def days(self) -> Counter[date]:
        days: Counter[date] = Counter()
        for (day, _), rows in self.rows.items():
            if day and day != UNDATED:
                days[day] += rows
        return days


class Staging:
    def __init__(self, engine: Engine, settings: Settings, log: str) -> None:
        self.engine, self.settings, self.log, self.table = engine, settings, log, f"staged_{log}"
        self.declared = declared_columns(engine.catalog, log)
        self.clear()

    def clear(self) -> None:
        self.engine.expose("no_rows", self.log, [])
        self.engine.run(f"""
            CREATE OR REPLACE TEMP TABLE {self.table} AS
            SELECT * EXCLUDE (day), 0 AS delivery,
                0::UBIGINT AS key, 0 AS ordinal, '' AS reason, '' AS unread_time
                {"".join(f", '' AS {column.unread}" for column in self.declared)}
            FROM no_rows""")

    def add(self, files: Batch, parallel_map: ParallelMap | None = None) -> Iterator[dict[int, FileSummary]]:
        """Parse a batch at a time. With `parallel_map`, each batch's rows come back through a Parquet file."""
        batches = list(_batches(files))
        if not parallel_map:
            yield from map(self.parse, batches)
            return
        task = partial(_parse_in_worker, self.settings, self.engine.scratch)
        for path, parsed in map_in_parallel(parallel_map, task, batches):
            rows = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
            self.engine.run(f"INSERT INTO {self.table} FROM {rows}")
            path.unlink()
            yield parsed

    def add_readable(self, files: Batch) -> Iterator[dict[int, FileSummary]]:
        """Like add(), but a file that cannot be read is left out with a warning."""
        for batch in _batches(files):
            try:
                yield self.parse(batch)
            except CoclickError as error:
                self.engine.run(f"DELETE FROM {self.table} WHERE delivery BETWEEN {min(batch)} AND {max(batch)}")
                if len(batch) == 1:
                    logger.warning("%s. Until then its rows are left out.", str(error).removesuffix(NOTHING_STORED))
                else:
                    for number, file in batch.items():
                        yield from self.add_readable({number: file})

    def parse(self, batch: Batch) -> dict[int, FileSummary]:
        parsed = self._parse(batch)
        for number in [number for number, summary in parsed.items() if self._is_growing(summary)]:
            self.engine.run(f"DELETE FROM {self.table} WHERE delivery = {number}")
            parsed |= self._parse({number: replace(batch[number], growing=True)})
        return parsed

    def _parse(self, batch: Batch) -> dict[int, FileSummary]:
        parsed = parse_batch(self.engine, self.settings, batch, self.table)
        summaries = {number: FileSummary(file) for number, file in batch.items()}
        first_rows = defaultdict(list)
        for number, quarter, reason, rows, first in self.engine.rows(f"""
                SELECT delivery, {QUARTER}, reason, count(*), min(rowid) FROM {self.table}
                WHERE delivery BETWEEN {min(batch)} AND {max(batch)} GROUP BY ALL"""):
            first_rows[number].append(first)
            if reason != BLANK:
                summaries[number].rows[self._day(quarter, reason), reason] += rows
        for number, float_id in self._float_ids(list(map(min, first_rows.values()))):
            summaries[number].float_id = float_id
        for number, file in parsed.items():
            summary = summaries[number]
            summary.ends_mid_line, summary.left_out = file.ends_mid_line, file.left_out
            if file.has_malformed or any(reason for _, reason in summary.rows):
                self._find_rejected(file, summary, min(first_rows[number], default=0), is_open=len(batch) == 1)
            summary.readings = {column.key: Reading() for column in file.declared}
        self._count_declared_cells(summaries)
        return summaries

    def _count_declared_cells(self, summaries: dict[int, FileSummary]) -> None:
        for column in self.declared:
            for number, *reading in self.engine.rows(f"""
                    SELECT delivery, count_if(text = ''), count_if(text <> ''), min(nullif(text, ''))
                    FROM (SELECT delivery, reason, {column.unread} AS text FROM {self.table})
                    WHERE delivery BETWEEN {min(summaries)} AND {max(summaries)} AND reason IS NULL AND text IS NOT NULL
                    GROUP BY delivery"""):
                summaries[number].readings[column.key] = Reading(*reading)

    def _float_ids(self, rows: list[int]) -> list[tuple[int, str]]:
        """Ids such as 7.0. pandas and spreadsheets convert an entire column, so each file's first row is enough."""
        listed = ", ".join(map(str, rows)) or "NULL"
        ids = "COLUMNS('^(item|user|request)_id$')"
        return self.engine.rows(rf"""
            SELECT delivery, name || ' = ' || id FROM (
                UNPIVOT (SELECT delivery, {ids} FROM {self.table} WHERE rowid IN ({listed}))
                ON {ids} INTO NAME name VALUE id
            )
            WHERE regexp_full_match(id, '\d+\.0')""")

    def _find_rejected(self, parsed: ParsedFile, summary: FileSummary, first_row: int, is_open: bool) -> None:
        ordinal = f"coalesce(ordinal - {parsed.records_before}, rowid + 1 - {first_row})"
        file_rows = f"FROM {self.table} WHERE delivery = {parsed.delivery}"
        with reporting_errors(summary.file) if is_open else read(self.engine, summary.file, self.settings) as reader:
            if reader:
                parsed.read_again(reader)
            if summary.rows[None, UNREADABLE_TIME]:
                self._require_times(parsed, summary, f"SELECT {ordinal}, unread_time {file_rows}")
            failures = self.engine.rows(
                f"SELECT {ordinal}, min(reason), min({QUARTER}) {file_rows} AND reason <> '{BLANK}' GROUP BY 1"
            )
            days = {ordinal: self._day(quarter, reason) for ordinal, reason, quarter in failures}
            rejected = parsed.rejected({ordinal: reason for ordinal, reason, _ in failures})
            summary.rejected = [(row, days.get(row.ordinal)) for row in rejected]

    def _day(self, quarter: int | None, reason: str | None) -> date | None:
        if reason in (BEFORE_START, IN_THE_FUTURE):
            return UNDATED
        if quarter is None:
            return None
        return datetime.fromtimestamp(quarter * QUARTER_SECONDS, self.settings.timezone).date()

    def _require_times(self, parsed: ParsedFile, summary: FileSummary, times_query: str) -> None:
        """Reject a file whose times are in an unexpected format, as opposed to a few being corrupt."""
        unread = self.engine.rows(f"{times_query} AND reason = '{UNREADABLE_TIME}' ORDER BY 1 LIMIT 1000")
        texts, time_format = [text for _, text in unread], parsed.time_format
        if not any(day for day, _ in summary.rows):
            cause, formats = "none of its times can be read", times.matching_formats(self.engine, texts)
        elif (
            time_format
            and re.match("%[dm]", time_format)
            and (formats := times.matching_formats(self.engine, texts, [times.swap_day_month(time_format)]))
        ):
            cause = f"some of its times have day and month swapped compared with {time_format}"
        else:
            return
        (row,) = (row for row in parsed.rejected({unread[0][0]: UNREADABLE_TIME}) if row.ordinal)
        raise summary.file.unreadable(
            f"{cause}, as on line {row.line}: {texts[0]}", times.format_hint(formats, texts[0])
        )

    def _is_growing(self, summary: FileSummary) -> bool:
        """Whether its last line may be half written. A missing final newline is too common to be enough."""
        file = summary.file
        is_recent = file.can_grow and datetime.now(UTC) - file.changed_at < IDLE_AFTER
        is_open = summary.ends_mid_line and is_recent and not all(map(self.settings.is_finished, summary.days))
        return is_open or file.has_changed()


def _batches(files: Batch) -> Iterator[Batch]:
    batch: Batch = {}
    for number, file in files.items():
        if batch and (len(batch) == BATCH_FILES or sum(part.size for part in (file, *batch.values())) > BATCH_BYTES):
            yield batch
            batch = {}
        batch[number] = file
    if batch:
        yield batch


def _parse_in_worker(settings: Settings, folder: Path, batch: Batch) -> tuple[Path, dict[int, FileSummary]]:
    """Parse in a separate DuckDB, and return the rows as a Parquet file in `folder`."""
    with connect(settings, MEMORY_SHARE) as engine:
        define_parsers(engine, settings)
        staging = Staging(engine, settings, batch[min(batch)].log)
        parsed = staging.parse(batch)
        # Named for this attempt, since a cluster may run a task twice at once.
        path = folder / f"{engine.scratch.name}.parquet"
        engine.run(f"COPY {staging.table} TO {literal(path)}")
    return path, parsed
