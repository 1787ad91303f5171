"""Tracking which files have been read before."""

from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import date

from coclick.ingest.declared import declared_columns
from coclick.ingest.files import LogFile, TablePart
from coclick.ingest.logged_days import first_day
from coclick.spec.schemas import EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery


class Deliveries:
    def __init__(self, lake: Lake) -> None:
        self.records = sorted(lake.ledger.all(Delivery), key=lambda record: record.read_at)  # before this run
        self.first_day = first_day(lake)
        self.catalog = lake.catalog
        self.by_stamp: dict[tuple[str, str, str], Delivery] = {}
        self.by_content: dict[tuple[str, str], Delivery] = {}
        self.by_file: dict[tuple[str, str], list[Delivery]] = defaultdict(list)  # before this run, oldest first
        self.new: list[Delivery] = []  # for the ledger
        self.removed: list[Delivery] = []
        for delivery in self.records:
            self.by_file[delivery.log, delivery.file].append(delivery)
            self.by_stamp[delivery.log, delivery.file, delivery.stamp] = delivery
            self._index_content(delivery)

    def unchanged(self, file: LogFile) -> Delivery | None:
        """The file's record, if it has not changed since it was read. The file is not opened."""
        return self.by_stamp.get((file.log, file.name, file.stamp))

    def record_if_seen(self, file: LogFile) -> Delivery | None:
        """If the same bytes were read before under any name, record the file so that it is not hashed again."""
        if not (original := self.by_content.get((file.log, file.content))):
            return None
        record = original if original.file == file.name else file.delivery()
        record.stamp, record.start, record.declared = file.stamp, original.start, original.declared
        self.new.append(record)
        return record

    def is_fully_read(self, delivery: Delivery | None) -> bool:
        """Whether a file was read, and not under a later logs.start that rejected rows which are now wanted."""
        return delivery is not None and not (delivery.start and delivery.start > self.first_day)

    def of(self, log: str) -> list[Delivery]:
        """A log's records, with this run's."""
        earlier = (record for versions in self.by_file.values() for record in versions)
        return [record for record in (*earlier, *self.new) if record.log == log]

    def declared_keys(self, log: str) -> set[str]:
        return {column.key for column in declared_columns(self.catalog, log)}

    def set_declared(self, record: Delivery, declared: dict[str, int | None]) -> None:
        record.declared = declared
        self.new.insert(0, record)  # before any newer record of the same file

    def forget_undeclared(self) -> None:
        """A day that is written again loses the columns that are no longer declared, so they count as unread."""
        for log in EVENT_LOGS:
            keys = self.declared_keys(log)
            for record in self.of(log):
                if record.declared.keys() - keys:
                    self.set_declared(record, {key: record.declared[key] for key in record.declared.keys() & keys})

    def rows_before(self, log: str, file: str, day: date) -> int:
        """How many rows of a day have been stored from a file of this name."""
        return max((record.days.get(str(day), 0) for record in self.by_file.get((log, file), ())), default=0)

    def rows_by_file(self, log: str, day: date) -> dict[str, int]:
        return {file: rows for name, file in self.by_file if name == log and (rows := self.rows_before(log, file, day))}

    def replace_days(self, log: str, days: Set[date], just_read: Sequence[Delivery]) -> None:
        """Update the row counts: these days now have only the rows of the files just read."""
        names, current = set(map(str, days)), {(record.file, record.content): record.days for record in just_read}
        for (file_log, _), versions in self.by_file.items():
            for record in versions if file_log == log else ():
                new_counts = current.get((record.file, record.content), {})
                counts = {day: rows for day, rows in record.days.items() if day not in names}
                counts |= {day: new_counts[day] for day in names & new_counts.keys()}
                if counts != record.days:
                    record.days = counts
                    self.new.insert(0, record)  # before any newer record of the same file

    def superseded(self, log: str, files: Sequence[LogFile]) -> list[Delivery]:
        """The records of parts that the log's tables no longer have. A table with no parts left says nothing."""
        tables = {file.source_table for file in files if isinstance(file, TablePart)}
        current = {(file.name, file.stamp) for file in files}
        earlier = (record for (name, _), versions in self.by_file.items() if name == log for record in versions)
        return [each for each in earlier if each.source_table in tables and (each.file, each.stamp) not in current]

    def remove(self, records: Sequence[Delivery]) -> None:
        self.removed += records
        identities = set(map(id, records))
        self.new = [record for record in self.new if id(record) not in identities]
        for record in records:
            self.by_file[record.log, record.file].remove(record)

    def add(self, delivery: Delivery) -> None:
        self.new.append(delivery)
        if delivery.source_table:
            self.by_stamp[delivery.log, delivery.file, delivery.stamp] = delivery
        self._index_content(delivery)

    def _index_content(self, delivery: Delivery) -> None:
        # Empty files all have the same content, but each may mark a different day as delivered.
        if delivery.accepted or delivery.duplicates or delivery.quarantined:
            self.by_content[delivery.log, delivery.content] = delivery
