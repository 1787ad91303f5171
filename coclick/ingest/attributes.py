"""Item and user attributes: dated snapshots, whose columns are sorted into categories and numbers."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from coclick.ingest.columns import Columns, plain
from coclick.ingest.files import LogFile
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.readers import Reader, read
from coclick.progress import counted, log
from coclick.settings.logs import AttributeLog
from coclick.storage.engine import Engine, literal, query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition
from coclick.storage.schemas import UNDATED

# A few spoilt cells must not turn a price into a category from one night to the next. They become gaps.
MOST_WORDS = 0.05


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
        self.stated: AttributeLog = getattr(self.settings.logs, log)
        self.columns = Columns(self.settings, log)
        (self.key,) = self.columns.layout.required

    def in_force_from(self, files: list[LogFile], newest_logged: date | None) -> date:
        """The day from which an undated snapshot holds. It is never one that has samples or has been served."""
        if not self.lake.partitions[self.log] or newest_logged is None:
            return UNDATED
        day = newest_logged + timedelta(days=1)
        settled = self.settings.start_of(day) + timedelta(minutes=self.settings.logs.grace_minutes)
        under_way = datetime.now(UTC) < self.settings.end_of(day)
        return day + timedelta(days=1) if under_way and max(file.changed_at for file in files) > settled else day

    def write(self, files: list[LogFile], day: date) -> tuple[Partition | None, list[Delivery]]:
        """Read a snapshot. Where an id has several rows, the last one stands."""
        self.engine.run("""
            CREATE OR REPLACE TEMP TABLE described
            (delivery INTEGER, ordinal BIGINT, id VARCHAR, cells MAP(VARCHAR, VARCHAR))""")
        deliveries = [self._stage(file, number, day) for number, file in enumerate(files)]
        self.engine.run("""
            CREATE OR REPLACE TEMP TABLE standing AS
            FROM described WHERE id IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY delivery DESC, ordinal DESC) = 1""")
        accepted = self.engine.rows("SELECT delivery, count(*) FROM standing GROUP BY delivery")
        for number, rows in accepted:
            deliveries[number].accepted = rows
            deliveries[number].duplicates -= rows
        if not accepted:
            # An export that failed must not wipe out every attribute.
            if self.lake.partitions[self.log]:
                raise files[0].unreadable(f"it describes no {self.log}")
            return None, deliveries
        query = f"""
            SELECT
                id AS {self.key},
                map_from_entries([entry FOR entry IN entries IF NOT list_contains($numeric::VARCHAR[], entry.key)])
                    AS categories,
                map_from_entries([
                    {{'key': entry.key, 'value': number(entry.value)}} FOR entry IN entries
                    IF list_contains($numeric::VARCHAR[], entry.key) AND number(entry.value) IS NOT NULL
                ]) AS numbers
            FROM (
                SELECT id, [entry FOR entry IN map_entries(cells) IF entry.value IS NOT NULL] AS entries FROM standing
            )"""
        return self.lake.write(self.engine, self.log, day, query, numeric=self._numeric(files[0])), deliveries

    def _stage(self, file: LogFile, number: int, day: date) -> Delivery:
        delivery = file.delivery()
        with read(self.engine, file, self.columns, self.settings.logs.encoding) as reader:
            if not reader.header:
                return delivery
            self.engine.run(f"INSERT INTO described {self._parsed(reader, number)}")
            mine = f"FROM described WHERE delivery = {number}"
            nameless = self.engine.rows(f"SELECT ordinal, '{self.key} is empty' {mine} AND id IS NULL")
            rejected = list(reader.rejected(dict(nameless)))
        self.quarantine.add(file, rejected, [UNDATED] * len(rejected))
        delivery.quarantined = len(rejected)
        (delivery.duplicates,) = self.engine.row(f"SELECT count(id) {mine}")
        return delivery

    def _parsed(self, reader: Reader, number: int) -> str:
        key = self.columns.find(reader.header)[self.key]
        ignored = {"", *map(plain, self.stated.ignore)}
        places = {
            "_".join(name.lower().split()): place
            for place, name in enumerate(reader.header)
            if place != key and plain(name) not in ignored
        }
        cells = ", ".join(f"{literal(name)}: cell(c{place})" for name, place in sorted(places.items()))
        anything = ", ".join(f"cell(c{place})" for place in range(len(reader.header)))
        return f"""
            SELECT {number}, ordinal, cell(c{key}), MAP {{{cells}}}
            FROM ({reader.cells()}) WHERE coalesce({anything}) IS NOT NULL"""

    def _numeric(self, file: LogFile) -> list[str]:
        """The columns that hold numbers: those that the settings say do, and those that plainly do."""
        numeric = []
        for name, numbers, words, word, padded, doubtful in self.engine.rows(query_text("ingest/attribute_columns")):
            is_code = padded or name == "id" or name.endswith("_id")
            is_number = numbers and words <= MOST_WORDS * numbers and not is_code
            if plain(name) in map(plain, self.stated.categorical) or not (
                is_number or plain(name) in map(plain, self.stated.numeric)
            ):
                continue
            if doubtful:
                raise file.unreadable(
                    f"the comma in {name} = {doubtful} could mark decimals or thousands",
                    f"Save numbers without thousands separators, or list it in logs.{self.log}.categorical",
                )
            if words:
                log.warning(
                    "%s: %s has %s that are no number, such as %r", file.name, name, counted(words, "cell"), word[:50]
                )
            numeric.append(name)
        return numeric
