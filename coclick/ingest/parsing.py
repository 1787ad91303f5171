"""One file of an event log as typed rows, each with the reason that it cannot be used, if there is one."""

from collections.abc import Iterator
from datetime import UTC, datetime

from coclick import limits
from coclick.ingest.columns import MONEY, Columns, place_of
from coclick.ingest.merging import KEYS
from coclick.ingest.numbers import decimal_marks, survey
from coclick.ingest.readers import Reader, Rejected
from coclick.ingest.times import parsed_time
from coclick.settings import Settings
from coclick.settings.logs import EventLog
from coclick.storage.engine import Engine, literal
from coclick.storage.schemas import SCHEMAS

LONGEST_LISTS = {"page_views": limits.MAX_PAGE_ITEMS, "candidates": limits.MAX_CANDIDATES}

BLANK = "the row is empty"  # passed over, not quarantined
UNREADABLE_TIME = "event_time cannot be read"
BEFORE_START = "event_time is before logs.start"
IN_THE_FUTURE = "event_time is in the future"
LONG_ID = f"an id is longer than {limits.MAX_ID_LENGTH} bytes"
ROUNDED_ID = "an id has lost digits to scientific notation"

IDS = ("item_id", "user_id", "request_id")

# Why a row is quarantined; the first that holds is given.
FAULTS = {
    BLANK: "coalesce(time_text, item_id, user_id, request_id, query, place_text) IS NULL",
    "event_time is empty": "time_text IS NULL",
    UNREADABLE_TIME: "event_time IS NULL",
    BEFORE_START: "event_time < $start",
    IN_THE_FUTURE: "event_time > $now",
    "item_ids lists too many items": "too_many",
    "item_id is empty": "item_id IS NULL",
    LONG_ID: " OR ".join(f"strlen({name}) > {limits.MAX_ID_LENGTH}" for name in IDS),
    ROUNDED_ID: " OR ".join(f"is_rounded({name})" for name in IDS),
    f"query is longer than {limits.MAX_QUERY_LENGTH} bytes": f"strlen(query) > {limits.MAX_QUERY_LENGTH}",
}
OWN_FAULTS = {
    "clicks": {
        # A click without a user still labels the page that it names.
        "user_id is empty": "user_id IS NULL AND request_id IS NULL",
        "clicked is neither yes nor no": "clicked IS NULL",
    },
    "page_views": {
        "request_id is empty": "request_id IS NULL",
        "position is not a whole number from 0 up": "coalesce(position < 0, true)",
        "context_only is neither yes nor no": "context_only IS NULL",
    },
    "candidates": {
        "request_id is empty": "request_id IS NULL",
        "rank is not a whole number": "rank IS NULL AND place_text IS NOT NULL",
    },
}


class ParsedFile:
    def __init__(self, engine: Engine, settings: Settings, reader: Reader) -> None:
        self.engine, self.settings, self.reader, self.log = engine, settings, reader, reader.file.log
        self.stated: EventLog = getattr(settings.logs, self.log)
        self.time_format = self.stated.time_format or settings.logs.time_format
        self.found = Columns(settings, self.log).find(reader.header)
        self.where = {place_of(name, reader.header): value for name, value in self.stated.where.items()}
        self.places = sorted(place for place in {*self.found.values(), *self.where} if place is not None)
        self.is_listed = "item_id" not in self.found
        self.records = 0

    def insert_into(self, table: str, delivery: int) -> None:
        """Add the rows. `ordinal` is their record's, or NULL where there is a row for each record, in order."""
        marks = self._decimal_marks()
        source = f"SELECT *, NULL AS ordinal FROM ({self.reader.cells(self.places)})"
        if self.is_listed or self._wanted():
            (self.records,) = self.engine.row(f"CREATE OR REPLACE TEMP TABLE records AS {source}")
            source = f"SELECT * REPLACE (rowid + 1 AS ordinal) FROM records WHERE {self._wanted() or 'true'}"
        (rows,) = self.engine.row(
            f"INSERT INTO {table} BY NAME SELECT *, {delivery} AS delivery FROM ({self._rows(source, marks)})",
            start=self.settings.start_of(self.settings.logs.start),
            now=datetime.now(UTC) + limits.CLOCK_SKEW,
        )
        self.records = self.records or rows
        self.engine.run("DROP TABLE IF EXISTS records")

    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        return self.reader.rejected(reasons, self.records)

    def _cell(self, name: str, macro: str = "cell") -> str:
        return f"{macro}(c{self.found[name]})" if name in self.found else "NULL::VARCHAR"

    def _wanted(self) -> str:
        """The condition for the records that belong to this log, where its files hold others too."""
        tests = [f"lower(cell(c{place})) = lower({literal(value)})" for place, value in self.where.items()]
        if "clicked" in self.found:
            tests.append(f"yes_or_no({self._cell('clicked')}) IS NOT false")
        return " AND ".join(tests)

    def _decimal_marks(self) -> dict[str, str]:
        if not (money := [name for name in MONEY if name in self.found]):
            return {}
        cells = f"""
            SELECT unnest({money}) AS name, unnest([{", ".join(map(self._cell, money))}]) AS value
            FROM ({self.reader.cells(self.places)}) WHERE {self._wanted() or "true"}"""
        return decimal_marks(survey(self.engine, cells), self.reader.file, self.stated.decimal_mark)

    def _rows(self, source: str, marks: dict[str, str]) -> str:
        cell, found = self._cell, self.found
        place = cell("position") if "position" in found else cell("rank")
        items = f"{cell('item_id')} AS item_id, {place} AS place_text, false AS too_many"
        if self.is_listed:
            # An empty list showed nothing and gives no row; one that cannot be used gives a row with no item.
            source = f"""
                SELECT *, len(given) > {LONGEST_LISTS[self.log]} AS too_many,
                    CASE WHEN too_many IS false THEN given ELSE [NULL] END AS listed
                FROM (SELECT *, id_list({cell("item_ids")}) AS given FROM ({source}))"""
            place = "CASE WHEN given IS NOT NULL THEN generate_subscripts(listed, 1)::VARCHAR END"
            source = f"SELECT * EXCLUDE (given, listed), unnest(listed) AS entry, {place} AS place_text FROM ({source})"
            items = "cell(entry) AS item_id, place_text, too_many"
        position = "whole_number(place_text)" if self.is_listed or "position" in found else "1"
        if "position" in found and not self.is_listed and self.settings.logs.page_views.first_position == 0:
            position = "CASE WHEN whole_number(place_text) >= 0 THEN try(whole_number(place_text) + 1) END"
        request = "request_text"
        if self.log == "page_views" and "request_id" not in found:
            request = "user_id || '@' || epoch_us(event_time)"  # what one user saw at one instant is a page
        money = [f"number({cell(name)}, '{marks[name]}')" if name in marks else "NULL" for name in MONEY]
        faults = " ".join(f"WHEN {test} THEN '{reason}'" for reason, test in (FAULTS | OWN_FAULTS[self.log]).items())
        return f"""
            WITH texts AS (
                SELECT ordinal, {cell("request_id")} AS request_text, {cell("user_id")} AS user_id,
                    {self._cell("query", "words")} AS query, {cell("event_time")} AS time_text, {items},
                    yes_or_no({cell("clicked")}) AS clicked, yes_or_no({cell("context_only")}) AS context_only,
                    {", ".join(f"{value} AS {name}" for name, value in zip(MONEY, money, strict=True))}
                FROM ({source})
            ), timed AS (
                SELECT *, {parsed_time("time_text", self.time_format)} AS event_time FROM texts
            ), typed AS (
                SELECT *, {request} AS request_id, {position} AS position, whole_number(place_text) AS rank,
                    {"request_id" not in found} AS find_page_by_time
                FROM timed
            )
            SELECT ordinal, {", ".join(SCHEMAS[self.log])}, {KEYS[self.log]} AS key, CASE {faults} END AS reason,
                CASE WHEN event_time IS NULL THEN left(time_text, 100) END AS unread_time
            FROM typed"""
