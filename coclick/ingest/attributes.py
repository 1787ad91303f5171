"""Item and user attributes: dated snapshots, whose columns are split into categories and numbers."""

import unicodedata
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from coclick.engines.duckdb import Engine
from coclick.ingest.columns import LAYOUTS, Columns, column_index, normalize_name
from coclick.ingest.declaration_check import Unparsed, note_unparsed
from coclick.ingest.declared import Reading, declared_columns, recipe_of
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.numbers import ColumnProfile, decimal_marks, profile_columns
from coclick.ingest.parsing.rows import LISTED_ID, LONG_ID, ROUNDED_ID
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.readers import Reader, read
from coclick.settings.logs import AttributeLog
from coclick.spec.limits import MAX_ATTRIBUTES, MAX_ID_LENGTH
from coclick.spec.queries import literal
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition

# A few invalid cells must not turn a price into a category overnight. They become missing values.
MAX_NON_NUMERIC_SHARE = 0.05
# What spreadsheets call a table's totals row.
TOTAL = "(?i)((grand |sub)?totals?|sum|summe|gesamt(ergebnis)?|totale|totaal|итого|合計|合计):?"


def by_snapshot(files: list[LogFile]) -> dict[date | None, list[LogFile]]:
    """Files with the same date in their path make one snapshot, and so do all those with none."""
    snapshots = defaultdict(list)
    for file in files:
        snapshots[file.named_day].append(file)
    return snapshots


class AttributeIngest:
    def __init__(self, engine: Engine, lake: Lake, quarantine: Quarantine, log: str) -> None:
        self.engine, self.lake, self.quarantine, self.log = engine, lake, quarantine, log
        self.settings = lake.settings
        self.log_settings: AttributeLog = getattr(self.settings.logs, log)
        (self.key,) = LAYOUTS[log].required
        self.declared = declared_columns(lake.catalog, log)
        self.unparsed: Unparsed = {}

    def effective_from(self, files: list[LogFile], newest_logged: date | None) -> date:
        """The day on which an undated snapshot takes effect: never one that has samples or has been served."""
        if not self.lake.partitions[self.log] or newest_logged is None:
            return UNDATED
        day = newest_logged + timedelta(days=1)
        grace_ends = self.settings.start_of(day) + timedelta(minutes=self.settings.logs.grace_minutes)
        in_progress = datetime.now(UTC) < self.settings.end_of(day)
        return day + timedelta(days=1) if in_progress and max(file.changed_at for file in files) > grace_ends else day

    def stage(self, files: list[LogFile]) -> list[Delivery]:
        """Read a snapshot. Where an id has several rows, the last one wins."""
        self.engine.run("""
            CREATE OR REPLACE TEMP TABLE attribute_rows
            (delivery INTEGER, ordinal BIGINT, id VARCHAR, cells MAP(VARCHAR, VARCHAR), reason VARCHAR)""")
        deliveries = [self._stage(file, number) for number, file in enumerate(files)]
        self.engine.run("""
            CREATE OR REPLACE TEMP TABLE latest_rows AS
            FROM attribute_rows WHERE reason IS NULL
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY delivery DESC, ordinal DESC) = 1""")
        for number, rows in self.engine.rows("SELECT delivery, count(*) FROM latest_rows GROUP BY delivery"):
            deliveries[number].accepted = rows
            deliveries[number].duplicates -= rows
        return deliveries

    def write(self, files: list[LogFile], day: date, is_dated: bool) -> tuple[Partition | None, list[Delivery]]:
        deliveries = self.stage(files)
        if not any(delivery.accepted for delivery in deliveries):
            # An export that failed must not wipe out every attribute.
            if self.lake.partitions[self.log]:
                raise files[0].unreadable(f"it describes no {self.log}")
            return None, deliveries
        partition = self.lake.write(self.engine, self.log, day, self.typed_query(files[0]))
        partition.recipe = {"dated": is_dated, **recipe_of(self.declared)}
        return partition, deliveries

    def typed_query(self, file: LogFile) -> str:
        """A query for the staged snapshot, its cells split into categories and numbers."""
        marks = decimal_marks(list(filter(self.is_numeric, self.columns())), file, self.log_settings.decimal_mark)
        mark_entries = ", ".join(f"{literal(name)}: '{mark}'" for name, mark in marks.items())
        return f"""
            SELECT
                id AS {self.key},
                map_from_entries([entry FOR entry IN entries IF marks[entry.key] IS NULL]) AS categories,
                map_from_entries([
                    {{'key': entry.key, 'value': number(entry.value, marks[entry.key])}}
                    FOR entry IN entries IF marks[entry.key] IS NOT NULL
                ].filter(lambda entry: entry.value IS NOT NULL)) AS numbers
            FROM (
                SELECT id, [entry FOR entry IN map_entries(cells) IF entry.value IS NOT NULL] AS entries,
                    MAP {{{mark_entries}}}::MAP(VARCHAR, VARCHAR) AS marks
                FROM latest_rows
            )"""

    def columns(self) -> list[ColumnProfile]:
        """What each column of the staged snapshot holds, except those that are declared as tags, text and so on."""
        cells = "SELECT unnest(map_keys(cells)) AS name, unnest(map_values(cells)) AS value FROM latest_rows"
        declared = {normalize_name(column.origin) for column in self.declared}
        names = self.engine.rows(f"SELECT DISTINCT name FROM ({cells})") if declared else []
        skipped = ", ".join(literal(name) for (name,) in names if normalize_name(name) in declared)
        return profile_columns(self.engine, f"FROM ({cells}) WHERE name NOT IN ({skipped})" if skipped else cells)

    def is_numeric(self, column: ColumnProfile) -> bool:
        """Whether a column is numeric, by the settings or else by its values."""
        name = normalize_name(column.name)
        if name in map(normalize_name, self.log_settings.categorical):
            return False
        is_code = column.padded or column.name == "id" or column.name.endswith(("_id", ".id"))
        is_number = column.numbers > 0 and column.non_numbers <= MAX_NON_NUMERIC_SHARE * column.numbers and not is_code
        return is_number or name in map(normalize_name, self.log_settings.numeric)

    def _stage(self, file: LogFile, number: int) -> Delivery:
        delivery = file.delivery()
        delivery.declared = {column.key: None for column in self.declared}
        with read(self.engine, file, self.settings) as reader:
            if not reader.header:
                return delivery
            if len(reader.header) > MAX_ATTRIBUTES:
                raise file.unreadable(f"it has {len(reader.header):,} columns, and the limit is {MAX_ATTRIBUTES:,}")
            for name in filter(lambda name: "\0" in name, reader.header):
                raise file.unreadable(f"the name of its column {name[:50]!r} has a NUL")
            cells = reader.cells(range(len(reader.header)))
            (records,) = self.engine.row(f"CREATE OR REPLACE TEMP TABLE records AS {cells}")
            delivery.declared |= self._count_declared_cells(reader)
            delivery.left_out = reader.left_out()
            key = Columns(self.settings, self.log).find(reader.header)[self.key]
            query = f"INSERT INTO attribute_rows {self._parse_query(reader, key, number)}"
            self.engine.run(query, heading=reader.header[key].strip())
            file_rows = f"FROM attribute_rows WHERE delivery = {number}"
            reasons = self.engine.rows(f"SELECT ordinal, reason {file_rows} AND reason IS NOT NULL")
            rejected = list(reader.rejected(dict(reasons), records))
        self.quarantine.add(file, rejected, [UNDATED] * len(rejected))
        delivery.quarantined = len(rejected)
        (delivery.duplicates,) = self.engine.row(f"SELECT count(*) {file_rows} AND reason IS NULL")
        return delivery

    def _count_declared_cells(self, reader: Reader) -> dict[str, int]:
        counts = {}
        for column in self.declared:
            if (index := column_index(column.origin, reader.header)) is not None:
                reading = Reading(
                    *self.engine.row(f"""
                    SELECT count(value), count(*) - count(value), min(text) FILTER (value IS NULL)
                    FROM (SELECT cell(c{index}) AS text, {column.parse(f"c{index}")} AS value FROM records)
                    WHERE value IS NOT NULL OR NOT is_missing(text)""")
                )
                note_unparsed(reader.file, column, reading, self.unparsed)
                counts[column.key] = reading.parsed
        return counts

    def _parse_query(self, reader: Reader, key: int, number: int) -> str:
        ignored = {"", *map(normalize_name, self.log_settings.ignore)}
        indexes = {
            "_".join(unicodedata.normalize("NFC", name).lower().split()): index
            for index, name in enumerate(reader.header)
            if index != key and normalize_name(name) not in ignored
        }
        cells = ", ".join(f"{literal(name)}: clean_text(c{index})" for name, index in sorted(indexes.items()))
        all_cells = ", ".join(f"cell(c{index})" for index in range(len(reader.header)))
        return f"""
            WITH non_empty AS (
                SELECT rowid + 1 AS ordinal, plain_id(cell(c{key})) AS id, MAP {{{cells}}} AS cells
                FROM records WHERE coalesce({all_cells}) IS NOT NULL
            )
            SELECT {number}, ordinal, id, cells, CASE
                WHEN id IS NULL THEN '{self.key} is empty'
                WHEN strlen(id) > {MAX_ID_LENGTH} THEN '{LONG_ID}'
                WHEN is_list(id) THEN '{LISTED_ID}'
                WHEN is_rounded(id) THEN '{ROUNDED_ID}'
                WHEN id = $heading THEN 'the row repeats the header'
                WHEN ordinal = (SELECT max(ordinal) FROM non_empty) AND regexp_full_match(id, '{TOTAL}')
                    THEN 'the last row is a total'
            END
            FROM non_empty"""
