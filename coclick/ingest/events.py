"""Clicks, page views and candidates: parsed file by file, then merged into the lake day by day."""

from datetime import UTC, date, datetime, timedelta

from coclick.ingest.columns import Columns
from coclick.ingest.files import LogFile
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.readers import Reader, read
from coclick.settings import Settings
from coclick.storage.engine import Engine, literal, query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition
from coclick.storage.schemas import SCHEMAS, UNDATED

MAX_ID_BYTES = 1024
MAX_QUERY_BYTES = 10_000
CLOCK_SKEW = timedelta(minutes=10)

UNREADABLE_TIME = "event_time cannot be read"
BEFORE_START = "event_time is before logs.start"
IN_THE_FUTURE = "event_time is in the future"

# Why a row is quarantined; the first that holds is given.
FAULTS = {
    "event_time is empty": "time_text IS NULL",
    UNREADABLE_TIME: "event_time IS NULL",
    BEFORE_START: "event_time < $start",
    IN_THE_FUTURE: "event_time > $now",
    "item_id is empty": "item_id IS NULL",
    f"an id is longer than {MAX_ID_BYTES} bytes": (
        f"greatest(strlen(item_id), strlen(user_id), strlen(request_id)) > {MAX_ID_BYTES}"
    ),
    f"query is longer than {MAX_QUERY_BYTES} bytes": f"strlen(query) > {MAX_QUERY_BYTES}",
}
OWN_FAULTS = {
    # A click without a user still labels the page that it names.
    "clicks": {"user_id is empty": "user_id IS NULL AND request_id IS NULL"},
    "page_views": {
        "request_id is empty": "request_id IS NULL",
        "position is not a whole number from 0 up": "coalesce(place < 0, true)",
    },
    "candidates": {
        "request_id is empty": "request_id IS NULL",
        "rank is not a whole number": "place IS NULL AND place_text IS NOT NULL",
    },
}


class EventIngest:
    """Stages one log's files. Nothing reaches the lake before write()."""

    def __init__(self, engine: Engine, lake: Lake, quarantine: Quarantine, log: str) -> None:
        self.engine, self.lake, self.quarantine, self.log = engine, lake, quarantine, log
        self.settings: Settings = lake.settings
        self.columns = Columns(self.settings, log)
        self.staged = f"staged_{log}"
        self.deliveries: list[Delivery] = []
        self.days: set[date] = set()
        engine.expose("nothing", log, [])
        engine.run(
            f"CREATE TEMP TABLE {self.staged} AS "
            "SELECT *, 0 AS delivery, 0::BIGINT AS ordinal, NULL::VARCHAR AS reason FROM nothing"
        )

    def stage(self, file: LogFile, only: set[date] | None = None) -> Delivery:
        """Parse a file, keeping all its rows or those of some days."""
        delivery = file.delivery()
        self.deliveries.append(delivery)
        number = len(self.deliveries)
        mine = f"FROM {self.staged} WHERE delivery = {number}"
        with read(self.engine, file, self.columns, self.settings.logs.encoding) as reader:
            if reader.header:
                bounds = {
                    "start": self.settings.start_of(self.settings.logs.start),
                    "now": datetime.now(UTC) + CLOCK_SKEW,
                }
                self.engine.run(f"INSERT INTO {self.staged} BY NAME {self._parsed(reader, number)}", **bounds)
            faults = self.engine.rows(f"SELECT ordinal, min(reason), min(day) {mine} AND reason IS NOT NULL GROUP BY 1")
            rejected = (
                list(reader.rejected({ordinal: reason for ordinal, reason, _ in faults})) if reader.header else []
            )

        rows_by_day = dict(self.engine.rows(f"SELECT day, count(*) {mine} GROUP BY day ORDER BY day"))
        if rows_by_day.keys() == {None} and (unread := [row for row in rejected if row.reason == UNREADABLE_TIME]):
            raise file.unreadable(
                f"none of its times can be read, as on line {unread[0].line}: {unread[0].record[:200]}",
                'Give their form as logs.time_format, such as "%d/%m/%Y %H:%M:%S"',
            )
        days = {day for day in rows_by_day if day not in (None, UNDATED)}
        # A row with no readable time counts against the day that most of its file is about.
        usual_day = max(sorted(days), key=rows_by_day.__getitem__, default=UNDATED)
        if not rows_by_day and file.named_day and file.named_day >= self.settings.logs.start:
            days, usual_day = {file.named_day}, file.named_day
        own_days = {ordinal: day for ordinal, _, day in faults}
        filed = [(row, own_days.get(row.ordinal) or usual_day) for row in rejected]
        if only is not None:
            days &= only
            filed = [(row, day) for row, day in filed if day in only]
            self.engine.run(f"DELETE {mine} AND NOT list_contains($only, day)", only=sorted(only))

        self.days |= days
        self.quarantine.add(file, [row for row, _ in filed], [day for _, day in filed])
        delivery.quarantined = len(filed)
        # write() moves those that turn out to be new from duplicates to accepted.
        (delivery.duplicates,) = self.engine.row(f"SELECT count(*) {mine} AND reason IS NULL")
        if any(row.reason == BEFORE_START for row in rejected):
            delivery.start = self.settings.logs.start
        return delivery

    def write(self, day: date, replace: bool) -> Partition:
        """The day's staged rows together with those already stored, or in their place."""
        self.lake.expose(self.engine, self.log, [] if replace else [day], view="stored")
        self.engine.run(f"""
            CREATE OR REPLACE TEMP VIEW delivered AS
            SELECT *, 0 AS delivery FROM stored
            UNION ALL BY NAME
            SELECT * EXCLUDE (ordinal, reason) FROM {self.staged} WHERE day = '{day}' AND reason IS NULL""")
        self.engine.run(f"CREATE OR REPLACE TEMP TABLE merged AS {query_text(f'ingest/{self.log}')}")
        for number, rows in self.engine.rows("SELECT delivery, count(*) FROM merged WHERE delivery > 0 GROUP BY 1"):
            self.deliveries[number - 1].accepted += rows
            self.deliveries[number - 1].duplicates -= rows
        partition = self.lake.write(self.engine, self.log, day, "FROM merged")
        if not replace and (previous := self.lake.partitions[self.log].get(day)):
            partition.basis = previous.basis  # late events
        return partition

    def _parsed(self, reader: Reader, number: int) -> str:
        found = self.columns.find(reader.header)
        cells = {name: f"cell(c{place})" for name, place in found.items()}

        def cell(name: str) -> str:
            return cells.get(name, "NULL::VARCHAR")

        if "item_id" in found:
            items = f"{cell('item_id')} AS item_id, {cells.get('position', cell('rank'))} AS place_text"
        else:
            # An empty list showed nothing and gives no row; one that cannot be read gives a row with no item.
            listed = f"coalesce(id_list({cell('item_ids')}), [NULL])"
            items = f"cell(unnest({listed})) AS item_id, generate_subscripts({listed}, 1)::VARCHAR AS place_text"
        time = "usual_time(time_text)"
        if stated := self.settings.logs.time_format:
            time = f"coalesce(try_strptime(time_text, {literal(stated)})::TIMESTAMPTZ, {time})"
        faults = " ".join(f"WHEN {test} THEN '{reason}'" for reason, test in (FAULTS | OWN_FAULTS[self.log]).items())
        return f"""
            WITH texts AS (
                SELECT ordinal, {cell("request_id")} AS request_id, {cell("user_id")} AS user_id,
                    {cell("query")} AS query, {cell("event_time")} AS time_text, {items},
                    number({cell("revenue")}) AS revenue, number({cell("order_value")}) AS order_value
                FROM ({reader.cells()})
                WHERE coalesce({", ".join(cells.values())}) IS NOT NULL
            ), typed AS (
                SELECT *, {time} AS event_time, whole_number(place_text) AS place FROM texts
            ), judged AS (
                SELECT *, place AS position, place AS rank, {"request_id" not in found} AS find_page_by_time,
                    CASE {faults} END AS reason
                FROM typed
            )
            SELECT {number} AS delivery, ordinal, reason, {", ".join(SCHEMAS[self.log])},
                CASE WHEN event_time NOT BETWEEN $start AND $now THEN DATE '{UNDATED}' ELSE event_time::DATE END AS day
            FROM judged"""
