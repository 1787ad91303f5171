"""A table or a SELECT in any database that SQLAlchemy reaches. An event log is read a day at a time."""

import re
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa
from pydantic import SecretStr

from coclick.errors import CoclickError
from coclick.ingest.columns import column_index
from coclick.ingest.files import LogFile, TablePart, date_in
from coclick.ingest.log_settings import section_of, settings_of
from coclick.ingest.logged_days import first_day
from coclick.ingest.readers.json_objects import write_json_lines
from coclick.ingest.sources.fetching import reading
from coclick.settings import Settings
from coclick.settings.logs import EventLog
from coclick.storage.database import describe_url, parse_url
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery
from coclick.utils.urls import SECRET_PARAMETER

ALIAS = "coclick_rows"
# Where the server can sum a day's rows, an update is found without fetching them.
CHECKSUMS = {"postgresql": f"sum(hashtext({ALIAS}::text))"}
BATCH_ROWS, ROW_BYTES = 20_000, 100
MAX_SAMPLED_TABLES = 200
DAY = timedelta(days=1)
# A time that sorts before this day is corrupt, or in another form than the column's usual one.
EARLIEST_DAY = date(2000, 1, 1)
SAMPLED_TIMES = 1000


@dataclass(frozen=True)
class Rows:
    """Some rows of a table or a SELECT: all of them, or a range of times. A range with no start has the nulls."""

    url: SecretStr
    table: str | None
    select: str | None = None
    time_column: str | None = None
    start: Any = None
    end: Any = None
    limit: int | None = None

    def query(self, *columns: Any) -> sa.Select:
        schema, _, name = (self.table or "").rpartition(".")
        source: sa.FromClause = sa.table(name, schema=schema or None).alias(ALIAS)
        if self.select:
            source = sa.text(self.select.rstrip("; \n").replace(":", r"\:") + "\n").columns().subquery(ALIAS)
        query = sa.select(*columns or [sa.text("*")]).select_from(source).limit(self.limit)
        if not self.time_column:
            return query
        column: sa.ColumnClause[Any] = sa.column(self.time_column)
        if self.start is None:
            return query.where(column.is_(None) if self.end is None else column.is_(None) | (column < self.end))
        return query.where(column >= self.start, sa.true() if self.end is None else column < self.end)

    def write(self, connection: sa.Connection, target: Path) -> str:
        """Returns a checksum of the rows."""
        with connection.execute(self.query(), execution_options={"yield_per": BATCH_ROWS}) as result:
            names = list(result.keys())
            return write_json_lines(target, (dict(zip(names, row, strict=True)) for row in result))

    def fetch(self, target: Path) -> None:
        with connect(self.url) as connection:
            self.write(connection, target)


@contextmanager
def connect(secret: SecretStr) -> Iterator[sa.Connection]:
    """One transaction that is never committed, so that a table that changes meanwhile is seen as it was."""
    url = parse_url(secret, "logs.database")
    if url.get_backend_name() == "sqlite" and not (
        Path(url.database or "").is_absolute() and Path(url.database or "").is_file()
    ):
        raise CoclickError(f"There is no database {url.database}. Write logs.database as sqlite:////ABSOLUTE/PATH.")
    try:
        url.get_dialect().import_dbapi()
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise CoclickError(
            f"logs.database needs SQLAlchemy's driver for {url.drivername} ({error}). Install it."
        ) from None
    secrets = [url.password or "", *map(unquote, SECRET_PARAMETER.findall(secret.get_secret_value()))]
    with (
        reading(describe_url(url), *secrets),
        sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True).connect() as connection,
    ):
        if connection.dialect.name == "postgresql":
            connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        elif connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        yield connection


def database_parts(
    lake: Lake, log: str, url: SecretStr, cache_dir: Path, read: Sequence[Delivery] | None
) -> list[TablePart]:
    settings = settings_of(lake.settings, log)
    with connect(url) as connection:
        table = DatabaseTable(connection, Rows(url, settings.table, settings.select), log, cache_dir)
        if not isinstance(settings, EventLog):
            return [table.fetched("all", table.rows)]
        versions = {each.file: each.stamp for each in read or () if (each.log, each.source_table) == (log, table.name)}
        return list(table.days(lake, settings, None if read is None else versions))


def sampled_tables(url: SecretStr, rows: int, cache_dir: Path) -> dict[str, list[LogFile]]:
    """The first rows of each table and view in the default schema."""
    with connect(url) as connection:
        inspector = sa.inspect(connection)
        names = sorted([*inspector.get_table_names(), *inspector.get_view_names()])[:MAX_SAMPLED_TABLES]
        tables = [DatabaseTable(connection, Rows(url, name, limit=rows), "", cache_dir) for name in names]
        return {table.name: [table.part("sample", table.rows, "1")] for table in tables}


class DatabaseTable:
    def __init__(self, connection: sa.Connection, rows: Rows, log: str, cache_dir: Path) -> None:
        self.connection, self.rows, self.log, self.cache_dir = connection, rows, log, cache_dir
        self.name = rows.table or log

    def part(self, label: object, rows: Rows, version: str) -> TablePart:
        """A version begins with the count of rows."""
        name, count = f"{self.name}/{label}", int(version.partition(":")[0])
        location = f"{name} in {describe_url(self.connection.engine.url)}"
        return TablePart(
            self.log, name, self.cache_dir, count * ROW_BYTES, time.time_ns(),
            location=location, version=version, source_table=self.name, fetch=rows.fetch,
        )  # fmt: skip

    def fetched(self, label: object, rows: Rows, version: str | None = None) -> TablePart:
        checksum = rows.write(self.connection, draft := self.cache_dir / "fetched")
        part = self.part(label, rows, version or checksum)
        draft.replace(part.copy)
        return part

    def days(self, lake: Lake, settings: EventLog, versions: dict[str, str] | None) -> Iterator[TablePart]:
        """Each day that has rows. A day that was read is looked at again only while it is within logs.lookback_days."""
        timed = replace(self.rows, time_column=self._time_column(settings))
        read_days = {day for name in versions or () if (day := date_in(name.rpartition("/")[2]))}
        logs, today = lake.settings.logs, datetime.now(lake.settings.timezone).date()
        newest = max(read_days - {today}, default=date.min)
        for day, rows in self._ranges(lake, timed, read_days, today):
            label, age = day or "no time", (newest - (day or newest)).days
            version = (versions or {}).get(f"{self.name}/{label}")
            if version and age > logs.lookback_days:
                yield self.part(label, rows, version)
                continue
            checksum = CHECKSUMS.get(self.connection.dialect.name) if versions is not None else None
            count, total = self.connection.execute(
                rows.query(sa.func.count(), sa.literal_column(checksum or "0"))
            ).one()
            current = f"{count}:{total}"
            if not checksum and version and version.startswith(f"{count}:") and age > logs.late_days:
                current = version
            if count and (versions is None or current == version):
                yield self.part(label, rows, current)
            elif count:
                yield self.fetched(label, rows, checksum and current)

    def _ranges(self, lake: Lake, rows: Rows, read_days: set[date], today: date) -> Iterator[tuple[date | None, Rows]]:
        """The days that were read or have rows. Every row is in one range, unless it is dated before the first day."""
        column: sa.ColumnClause[Any] = sa.column(rows.time_column or "")
        highest = self.rows.query(column).where(column.is_not(None)).order_by(column.desc()).limit(SAMPLED_TIMES)
        if not (times := self.connection.scalars(highest).all()):
            yield None, rows
            return
        usual = times[len(times) // 2]  # the highest itself may be an outlier
        start_of = partial(_start_of, lake.settings, usual)
        # Text may be in another zone than the days are.
        day = first_day(lake) - DAY * isinstance(usual, str)
        if start_of(today) is None:
            raise CoclickError(
                f"{rows.time_column} of {self.name} has values such as {usual!r}, which do not sort by time. Set "
                f"{section_of(self.log)}.time_column to a column of timestamps, dates, epoch times or ISO 8601 text."
            )
        yield None, replace(rows, end=start_of(min(day, EARLIEST_DAY)))
        while day < today:
            if day not in read_days:
                unread = replace(rows, start=start_of(day), end=start_of(today))
                if (first := self.connection.scalar(unread.query(sa.func.min(column)))) is None:
                    break
                day += DAY * (bisect_right(range((today - day).days), first, key=lambda n: start_of(day + DAY * n)) - 1)
            yield day, replace(rows, start=start_of(day), end=start_of(day + DAY))
            day += DAY
        yield today, replace(rows, start=start_of(today))

    def _time_column(self, settings: EventLog) -> str:
        wanted = settings.time_column or settings.columns.get("event_time", "event_time")
        names = list(self.connection.execute(self.rows.query().where(sa.false())).keys())
        if (index := column_index(wanted, names)) is None:
            raise CoclickError(
                f"{self.name} has no column {wanted} (its columns: {', '.join(names)[:300]!r}). "
                f"Set {section_of(self.log)}.time_column to the one to read it by."
            )
        return names[index]


def _start_of(settings: Settings, example: object, day: date) -> Any:
    """The start of a day in the same form as a column's example, or None if that form is unknown."""
    match example:
        case datetime():
            return settings.start_of(day) if example.tzinfo else datetime(day.year, day.month, day.day)
        case date():
            return day
        case str() if re.match(r"\d{4}-\d\d-\d\d", example):
            return str(day)
        case str() if example.isdecimal():
            return str(_start_of(settings, int(example), day)).zfill(len(example))
        case int() | float() | Decimal() if example < 10**8:
            return int(f"{day:%Y%m%d}")
        case int() | float() | Decimal():
            unit = sum(example >= 10**digits for digits in (11, 14, 17))
            return int(settings.start_of(day).timestamp()) * 1000**unit
    return None
