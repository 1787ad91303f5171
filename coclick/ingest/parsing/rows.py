"""The files of an event log as typed rows, each with its quarantine reason, if any."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import cast

from coclick.engines.duckdb import Engine
from coclick.ingest.columns import MONEY, Columns, column_index, layout_of
from coclick.ingest.declared import DeclaredColumn, declared_columns
from coclick.ingest.deduplication import key_hash
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import kind_of, settings_of
from coclick.ingest.parsing.numbers import decimal_marks, profile_columns
from coclick.ingest.parsing.times import parsed_time
from coclick.ingest.readers import Reader, Rejected, read
from coclick.settings import Settings
from coclick.settings.logs import EventLog
from coclick.spec import limits
from coclick.spec.queries import literal

LONGEST_LISTS = {"page_views": limits.MAX_PAGE_ITEMS, "candidates": limits.MAX_CANDIDATES}

BLANK = "the row is empty"  # skipped, not quarantined
UNREADABLE_TIME = "event_time cannot be read"
BEFORE_START = "event_time is before logs.start"
IN_THE_FUTURE = "event_time is in the future"
LONG_ID = f"an id is longer than {limits.MAX_ID_LENGTH} bytes"
ROUNDED_ID = "an id has lost digits to scientific notation"
LISTED_ID = "an id is a list of several"

IDS = ("item_id", "user_id", "request_id")

# Why a row is quarantined; the first rule that matches gives the reason.
RULES = {
    BLANK: "coalesce(time_text, item_id, user_id, request_id, query, position_text) IS NULL",
    "event_time is empty": "time_text IS NULL",
    UNREADABLE_TIME: "event_time IS NULL",
    BEFORE_START: "event_time < $start",
    IN_THE_FUTURE: "event_time > $now",
    "item_ids lists too many items": "too_many",
    "item_id is empty": "item_id IS NULL",
    LONG_ID: " OR ".join(f"strlen({name}) > {limits.MAX_ID_LENGTH}" for name in IDS),
    LISTED_ID: " OR ".join(f"is_list({name})" for name in IDS),
    ROUNDED_ID: " OR ".join(f"is_rounded({name})" for name in IDS),
    f"query is longer than {limits.MAX_QUERY_LENGTH} bytes": f"strlen(query) > {limits.MAX_QUERY_LENGTH}",
}
RULES_BY_LOG = {
    "clicks": {
        # A click without a user still labels the page that it names.
        "user_id is empty": "user_id IS NULL AND request_id IS NULL",
        "clicked is neither yes nor no": "clicked IS NULL",
    },
    "outcomes": {"user_id is empty": "user_id IS NULL AND request_id IS NULL"},
    "page_views": {
        "request_id is empty": "request_id IS NULL",
        "position is not a whole number from 0 up": "coalesce(position < 0, true)",
        "context_only is neither yes nor no": "context_only IS NULL",
    },
    "candidates": {
        "request_id is empty": "request_id IS NULL",
        "rank is not a whole number": "rank IS NULL AND position_text <> '\\N'",
    },
}

# A row for each item of `requests`. An empty list showed nothing and gives no row; one that cannot be used gives a row
# with no item.
LISTED = """
    SELECT *, plain_id(cell(entry)) AS item_id, rank AS position,
        CASE WHEN rank IS NOT NULL THEN '' END AS position_text
    FROM (
        SELECT * EXCLUDE (given, listed), unnest(listed) AS entry,
            CASE WHEN given IS NOT NULL THEN generate_subscripts(listed, 1) END AS rank{entries}
        FROM (
            SELECT *, len(given) > {longest} AS too_many,
                CASE WHEN too_many IS false THEN given ELSE [NULL] END AS listed
            FROM (SELECT * EXCLUDE (items_text), id_list(items_text) AS given FROM requests)
        )
    )"""
# Profiling a number is slow, and those that plainly have a decimal point all show the same.
PLAIN_DECIMAL = r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))"


class ParsedFile:
    """Cells are first renamed to Coclick's names, so that files whose columns differ only in order share one query."""

    def __init__(self, engine: Engine, settings: Settings, reader: Reader, delivery: int) -> None:
        self.engine, self.settings, self.reader, self.delivery = engine, settings, reader, delivery
        self.log = reader.file.log
        self.log_settings = cast(EventLog, settings_of(settings, self.log))
        self.time_format = self.log_settings.time_format or settings.logs.time_format
        self.indexes = Columns(settings, self.log).find(reader.header)
        self.declared = []  # those that the file has
        for column in declared_columns(engine.catalog, self.log):
            if (index := column_index(column.origin, reader.header)) is not None:
                self.indexes[column.name] = index
                self.declared.append(column)
        self.where = {column_index(name, reader.header): value for name, value in self.log_settings.where.items()}
        self.is_listed = "item_id" not in self.indexes
        self.ends_mid_line = reader.ends_mid_line()
        self.marks = self._decimal_marks()
        self.records = self.records_before = 0
        self.left_out = reader.left_out()
        self.has_malformed = False

    @property
    def has_one_row_per_record(self) -> bool:
        return not (self.is_listed or self.where or "clicked" in self.indexes)

    def scan(self, statement: str) -> None:
        """Run a statement that stores a row for each record."""
        (self.records,) = self.engine.row(statement, **_bounds(self.settings))
        self.has_malformed = bool(self.reader.malformed())

    def read_again(self, reader: Reader) -> None:
        """A reader knows where its rejected rows are only until another file is opened."""
        self.reader = reader
        self.scan(f"CREATE OR REPLACE TEMP TABLE reread AS {self.cells()}")

    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        return self.reader.rejected(reasons, self.records)

    def cells(self) -> str:
        """A query for its records. One is `wanted` unless it belongs to another log in the same files."""
        needed = sorted(index for index in {*self.indexes.values(), *self.where} if index is not None)
        named = ", ".join(f"c{index} AS {name}_cell" for name, index in self.indexes.items())
        tests = [f"lower(cell(c{index})) = lower({literal(value)})" for index, value in self.where.items()]
        return f"""
            SELECT {self.delivery} AS delivery, {named}, {" AND ".join(tests) or "true"} AS wanted
            FROM ({self.reader.cells(needed)})"""

    def _cell(self, name: str, macro: str = "cell") -> str:
        return f"{macro}({name}_cell)" if name in self.indexes else "NULL::VARCHAR"

    def _wanted(self, records: str) -> str:
        is_click = f"yes_or_no({self._cell('clicked')}) IS NOT false" if "clicked" in self.indexes else "true"
        return f"FROM ({records}) WHERE wanted AND {is_click}"

    def _decimal_marks(self) -> dict[str, str]:
        money = [name for name in MONEY if name in self.indexes]
        fields = {column.origin: column for column in self.declared if column.type == "numeric"}
        if not money and not fields:
            return {}
        lists = {name: f"[{self._cell(name)}]" for name in money}
        for origin, column in fields.items():
            texts = self._entries(column, f"id_list({self._cell('item_ids')})") or f"[{column.name}_cell]"
            lists[origin] = f"[regexp_replace(cell(text), '^{PLAIN_DECIMAL}$', '0.5') FOR text IN {texts}]"
        cells = f"""
            SELECT name, unnest(texts) AS value FROM (
                SELECT unnest([{", ".join(map(literal, lists))}]) AS name,
                    unnest([{", ".join(lists.values())}]) AS texts
                {self._wanted(self.cells())}
            )"""
        # A field's bad cells are reported with those of the other declared columns.
        profiles = [
            replace(each, example=None) if each.name in fields else each for each in profile_columns(self.engine, cells)
        ]
        return decimal_marks(profiles, self.reader.file, self.log_settings.decimal_mark)

    def _entries(self, column: DeclaredColumn, items: str) -> str | None:
        """The cell's list of texts, if it has one for each of the row's items."""
        return f"value_list({self._cell(column.name)}, len({items}))" if self.is_listed and column.is_per_item else None

    def _declared_values(self) -> dict[str, str]:
        values = {}
        for column in self.declared:
            text = whole = self._cell(column.name)
            if self.is_listed and column.is_per_item:
                text = f"{column.name}_entry"
                whole = f"CASE WHEN {column.name}_aligned THEN {text} ELSE {whole} END"
            values[column.name] = column.parse(text, self.marks.get(column.origin, "."))
            values[column.unread] = f"""CASE
                WHEN {text} IS NOT NULL AND {column.name} IS NOT NULL THEN ''
                WHEN NOT is_missing({whole}) THEN nullif(left({whole}, 100), '')
            END"""
        return values

    def rows(self, records: str) -> str:
        """A query for the typed rows of a query like cells() that also has an `ordinal`."""
        cell, indexes, marks, source = self._cell, self.indexes, self.marks, self._wanted(records)
        request = "request_text"
        if self.log == "page_views" and "request_id" not in indexes:
            request = "coalesce(user_id, '') || '@' || epoch_us(event_time)"  # what one user saw at one instant
        elif "clicked" in indexes and "request_id" not in indexes:
            # With no user, a row of a combined log can only label its own page.
            request = "CASE WHEN user_id IS NULL THEN '@' || epoch_us(event_time) END"
        money = [f"number({cell(name)}, '{marks[name]}')" if name in marks else "NULL" for name in MONEY]
        rules = RULES | RULES_BY_LOG[kind_of(self.log)]
        cases = " ".join(f"WHEN {test} THEN '{reason}'" for reason, test in rules.items())
        declared = {column.name for column in declared_columns(self.engine.catalog, self.log)}
        values = {name: name for name in self.engine.catalog.schema(self.log) if name not in declared}
        values |= self._declared_values()
        return f"""
            WITH texts AS (
                SELECT delivery, ordinal, {cell("request_id")} AS raw_request, {cell("user_id")} AS raw_user,
                    {self._cell("query", "clean_text")} AS query, {cell("event_time")} AS time_text,
                    {cell("item_id")} AS raw_item, {cell("item_ids") if self.is_listed else "NULL"} AS items_text,
                    {cell("position") if "position" in indexes else cell("rank")} AS raw_position,
                    yes_or_no({cell("clicked")}) AS clicked, yes_or_no({cell("context_only")}) AS context_only,
                    {", ".join(f"{value} AS {name}" for name, value in zip(MONEY, money, strict=True))}
                    {"".join(f", {column.name}_cell" for column in self.declared)}
                FROM ({source})
            ), timed AS (
                SELECT *, {parsed_time("time_text", self.time_format)} AS event_time, plain_id(raw_user) AS user_id,
                    plain_id(raw_request) AS request_text, plain_id(raw_item) AS item_text
                FROM texts
            ), requests AS (
                SELECT *, {request} AS request_id,
                    {"request_id" not in indexes} AND request_id IS NULL AS find_page_by_time
                FROM timed
            )
            SELECT delivery, ordinal, {", ".join(f"{value} AS {name}" for name, value in values.items())},
                {key_hash(self.log)} AS key,
                CASE {cases} END AS reason,
                CASE WHEN event_time IS NULL THEN left(time_text, 100) END AS unread_time
            FROM ({self._listed_items() if self.is_listed else self._single_item()})"""

    def _listed_items(self) -> str:
        entries = "".join(
            f", unnest({texts}) AS {column.name}_entry, {texts} IS NOT NULL AS {column.name}_aligned"
            for column in self.declared
            if (texts := self._entries(column, "listed"))
        )
        return LISTED.format(longest=LONGEST_LISTS[self.log], entries=entries)

    def _single_item(self) -> str:
        """The query for `requests` that each have one item."""
        position = "rank" if "position" in self.indexes else "1"
        if "position" in self.indexes and self.settings.logs.page_views.first_position == 0:
            position = "CASE WHEN rank >= 0 THEN try(rank + 1) END"
        return f"""
            SELECT *, {position} AS position FROM (
                SELECT *, item_text AS item_id, raw_position AS position_text, whole_number(raw_position) AS rank,
                    false AS too_many
                FROM requests
            )"""


def parse_batch(engine: Engine, settings: Settings, files: dict[int, LogFile], table: str) -> dict[int, ParsedFile]:
    """Add the rows of a batch of files to the table.

    A row's `ordinal` numbers its record across the batch. It is NULL for a single file with one row per record.
    """
    log = files[min(files)].log
    names = [*layout_of(log).names, *(column.name for column in declared_columns(engine.catalog, log))]
    columns = ", ".join(f"{name}_cell VARCHAR" for name in names)
    engine.run(f"CREATE OR REPLACE TEMP TABLE records (delivery INTEGER, {columns}, wanted BOOLEAN)")
    parsed, files_by_query, records = {}, defaultdict(list), 0
    for number, file in files.items():
        with read(engine, file, settings) as reader:
            if not reader.header:
                continue
            parsed[number] = parsed_file = ParsedFile(engine, settings, reader, number)
            if len(files) == 1 and parsed_file.has_one_row_per_record:
                rows = parsed_file.rows(f"SELECT *, NULL AS ordinal FROM ({parsed_file.cells()})")
                parsed_file.scan(f"INSERT INTO {table} BY NAME {rows}")
                continue
            parsed_file.scan(f"INSERT INTO records BY NAME {parsed_file.cells()}")
        if parsed_file.where:
            parsed_file.left_out += engine.row(
                f"SELECT count(*) FROM records WHERE delivery = {number} AND wanted IS NOT true"
            )[0]
        parsed_file.records_before, records = records, records + parsed_file.records
        query = parsed_file.rows("SELECT *, rowid + 1 AS ordinal FROM records WHERE delivery IN $numbers")
        files_by_query[query].append(number)
    for query, numbers in files_by_query.items():
        engine.run(f"INSERT INTO {table} BY NAME {query}", numbers=numbers, **_bounds(settings))
    engine.run("DROP TABLE records")
    return parsed


def _bounds(settings: Settings) -> dict[str, datetime]:
    return {"start": settings.start_of(settings.logs.start), "now": datetime.now(UTC) + limits.CLOCK_SKEW}
