"""Clicks, page views and candidates: parsed file by file, then merged into the lake day by day."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta

from coclick.ingest import times
from coclick.ingest.files import LogFile
from coclick.ingest.merging import KEYS, merge_day
from coclick.ingest.parsing import BEFORE_START, BLANK, IN_THE_FUTURE, UNREADABLE_TIME, ParsedFile
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.readers import Rejected, read
from coclick.progress import log
from coclick.storage.engine import Engine
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition
from coclick.storage.schemas import UNDATED

# A file untouched for this long is no longer being written.
AT_REST = timedelta(minutes=10)
# Every zone's days begin on a quarter of an hour, and finding the day of each row would be slow.
QUARTER_SECONDS = 900
QUARTER = f"epoch_us(event_time) // {QUARTER_SECONDS * 10**6}"


@dataclass
class Contents:
    """What a file turned out to hold. A row's day is None if it has no time, and UNDATED if that is out of bounds."""

    rows: Counter[tuple[date | None, str | None]] = field(default_factory=Counter)  # by day and reason
    rejected: list[tuple[Rejected, date | None]] = field(default_factory=list)
    ends_mid_line: bool = False

    @property
    def days(self) -> Counter[date]:
        days: Counter[date] = Counter()
        for (day, _), rows in self.rows.items():
            if day and day != UNDATED:
                days[day] += rows
        return days


class EventIngest:
    """Stages one log's files. Nothing reaches the lake before write()."""

    def __init__(self, engine: Engine, lake: Lake, quarantine: Quarantine, log: str) -> None:
        self.engine, self.lake, self.quarantine, self.log = engine, lake, quarantine, log
        self.settings = lake.settings
        self.staged = f"staged_{log}"
        self.deliveries: list[Delivery] = []
        self.days: set[date] = set()
        self.usable: Counter[date] = Counter()
        engine.expose("nothing", log, [])
        engine.run(f"""
            CREATE TEMP TABLE {self.staged} AS
            SELECT * EXCLUDE (day), 0 AS delivery,
                0::UBIGINT AS key, 0 AS ordinal, '' AS reason, '' AS unread_time
            FROM nothing""")

    def stage(self, file: LogFile, only: set[date] | None = None) -> Delivery:
        """Parse a file, keeping all its rows or those of some days."""
        number = len(self.deliveries) + 1
        contents = self._parse(file, number)
        if self._is_growing(file, contents):
            log.info("%s is still being written, so only its whole lines are read.", file.name)
            file = replace(file, growing=True)
            self.engine.run(f"DELETE FROM {self.staged} WHERE delivery = {number}")
            contents = self._parse(file, number)

        days = set(contents.days)
        # A row with no readable time counts against the day that most of its file is about.
        usual_day = max(sorted(days), key=contents.days.__getitem__, default=UNDATED)
        if not contents.rows and file.named_day and file.named_day >= self.settings.logs.start:
            days, usual_day = {file.named_day}, file.named_day
        filed = [(row, day or usual_day) for row, day in contents.rejected]
        if only is not None:
            for day in days - only:
                self.engine.run(f"DELETE FROM {self.staged} WHERE delivery = {number} AND {self._during(day)}")
            days &= only
            filed = [(row, day) for row, day in filed if day in only]

        usable = Counter({day: contents.rows[day, None] for day in days})
        self.days |= days
        self.usable += usable
        self.quarantine.add(file, [row for row, _ in filed], [day for _, day in filed])
        delivery = file.delivery()
        # write() moves those that turn out not to be new from accepted to duplicates.
        delivery.accepted, delivery.quarantined = usable.total(), len(filed)
        if contents.rows[UNDATED, BEFORE_START]:
            delivery.start = self.settings.logs.start
        self.deliveries.append(delivery)
        return delivery

    def write(self, day: date, replace: bool) -> Partition:
        """The day's staged rows together with those already stored, or in their place."""
        self.lake.expose(self.engine, self.log, [] if replace else [day], view="stored")
        self.engine.run(f"""
            CREATE OR REPLACE TEMP VIEW delivered AS
            SELECT * EXCLUDE (day), 0 AS delivery, {KEYS[self.log]} AS key FROM stored
            UNION ALL BY NAME
            SELECT * EXCLUDE (ordinal, reason, unread_time) FROM {self.staged}
            WHERE reason IS NULL AND {self._during(day)}""")
        previous = None if replace else self.lake.partitions[self.log].get(day)
        rows = self.usable[day] + (previous.rows if previous else 0)
        partition, duplicates = merge_day(self.engine, self.lake, self.log, day, rows)
        for number, rows in duplicates.items():
            self.deliveries[number - 1].accepted -= rows
            self.deliveries[number - 1].duplicates += rows
        if previous:
            partition.basis = previous.basis  # late events
        return partition

    def _during(self, day: date) -> str:
        start, end = self.settings.start_of(day), self.settings.end_of(day)
        return f"event_time >= TIMESTAMPTZ '{start}' AND event_time < TIMESTAMPTZ '{end}'"

    def _parse(self, file: LogFile, number: int) -> Contents:
        mine = f"FROM {self.staged} WHERE delivery = {number}"
        with read(self.engine, file, self.settings) as reader:
            if not reader.header:
                return Contents()
            parsed = ParsedFile(self.engine, self.settings, reader)
            parsed.insert_into(self.staged, number)
            contents = Contents(ends_mid_line=reader.ends_mid_line())
            counts = self.engine.rows(f"SELECT {QUARTER}, reason, count(*), min(rowid) {mine} GROUP BY ALL")
            for quarter, reason, rows, _ in counts:
                if reason != BLANK:
                    contents.rows[self._day(quarter, reason), reason] += rows
            ordinal = f"coalesce(ordinal, rowid + 1 - {min((first for *_, first in counts), default=0)})"
            if contents.rows[None, UNREADABLE_TIME]:
                self._require_times(parsed, contents, f"SELECT {ordinal}, unread_time {mine}")
            query = f"SELECT {ordinal}, min(reason), min({QUARTER}) {mine} AND reason <> '{BLANK}' GROUP BY 1"
            faults = self.engine.rows(query) if any(reason for _, reason in contents.rows) else []
            days = {ordinal: self._day(quarter, reason) for ordinal, reason, quarter in faults}
            rejected = parsed.rejected({ordinal: reason for ordinal, reason, _ in faults})
            contents.rejected = [(row, days.get(row.ordinal)) for row in rejected]
        return contents

    def _day(self, quarter: int | None, reason: str | None) -> date | None:
        if reason in (BEFORE_START, IN_THE_FUTURE):
            return UNDATED
        if quarter is None:
            return None
        return datetime.fromtimestamp(quarter * QUARTER_SECONDS, self.settings.timezone).date()

    def _require_times(self, parsed: ParsedFile, contents: Contents, times_query: str) -> None:
        """Refuse a file whose times are in another form than the one known, as opposed to a few being spoilt."""
        unread = self.engine.rows(f"{times_query} AND reason = '{UNREADABLE_TIME}' ORDER BY 1 LIMIT 1000")
        texts, stated = [text for _, text in unread], parsed.time_format
        if not any(day for day, _ in contents.rows):
            cause, formats = "none of its times can be read", times.fitting_formats(self.engine, texts)
        elif (
            stated
            and re.match("%[dm]", stated)
            and (formats := times.fitting_formats(self.engine, texts, [times.swapped(stated)]))
        ):
            cause = f"some of its times have day and month the other way round from {stated}"
        else:
            return
        (row,) = (row for row in parsed.rejected({unread[0][0]: UNREADABLE_TIME}) if row.ordinal)
        raise parsed.reader.file.unreadable(f"{cause}, as on line {row.line}: {texts[0]}", times.advice(formats))

    def _is_growing(self, file: LogFile, contents: Contents) -> bool:
        """Whether its last line may be half written. Many whole files lack a last line end, so that is not enough."""
        is_fresh = datetime.now(UTC) - file.changed_at < AT_REST
        is_open = contents.ends_mid_line and is_fresh and not all(map(self.settings.is_finished, contents.days))
        return is_open or file.has_changed()
