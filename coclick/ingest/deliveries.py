"""Telling which files have been read before."""

from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import date

from coclick.ingest.files import LogFile
from coclick.ingest.logged_days import first_day
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery


class Deliveries:
    def __init__(self, lake: Lake) -> None:
        self.first_day = first_day(lake)
        self.by_stamp: dict[tuple[str, str, str], Delivery] = {}
        self.by_content: dict[tuple[str, str], Delivery] = {}
        self.by_file: dict[tuple[str, str], list[Delivery]] = defaultdict(list)  # before this run, oldest first
        self.new: list[Delivery] = []  # for the ledger
        for delivery in sorted(lake.ledger.all(Delivery), key=lambda each: each.read_at):
            self.by_file[delivery.log, delivery.file].append(delivery)
            self.by_stamp[delivery.log, delivery.file, delivery.stamp] = delivery
            self._know_content(delivery)

    def untouched(self, file: LogFile) -> Delivery | None:
        """Its record, if it has not changed since it was read. The file is not opened."""
        return self.by_stamp.get((file.log, file.name, file.stamp))

    def repeated(self, file: LogFile) -> Delivery | None:
        """A record for it, if these very bytes were read before under any name. They need not be hashed again."""
        if not (original := self.by_content.get((file.log, file.content))):
            return None
        record = original if original.file == file.name else file.delivery()
        record.stamp, record.start = file.stamp, original.start
        self.new.append(record)
        return record

    def is_whole(self, delivery: Delivery | None) -> bool:
        """Whether a file was read, and not under a logs.start that turned away rows which are now wanted."""
        return delivery is not None and not (delivery.start and delivery.start > self.first_day)

    def rows_before(self, log: str, file: str, day: date) -> int:
        """How many rows of a day have been stored from a file of this name."""
        return max((each.days.get(str(day), 0) for each in self.by_file.get((log, file), ())), default=0)

    def rows_by_file(self, log: str, day: date) -> dict[str, int]:
        return {file: rows for own, file in self.by_file if own == log and (rows := self.rows_before(log, file, day))}

    def replace_days(self, log: str, days: Set[date], read: Sequence[Delivery]) -> None:
        """These days now have just the rows of the files that were read."""
        names, current = set(map(str, days)), {(each.file, each.content): each.days for each in read}
        for (own, _), versions in self.by_file.items():
            for record in versions if own == log else ():
                now = current.get((record.file, record.content), {})
                counts = {day: rows for day, rows in record.days.items() if day not in names}
                counts |= {day: now[day] for day in names & now.keys()}
                if counts != record.days:
                    record.days = counts
                    self.new.insert(0, record)  # before any newer record of the same file

    def add(self, delivery: Delivery) -> None:
        self.new.append(delivery)
        self._know_content(delivery)

    def _know_content(self, delivery: Delivery) -> None:
        # Empty files are all alike, and each may stand for a day of its own.
        if delivery.accepted or delivery.duplicates or delivery.quarantined:
            self.by_content[delivery.log, delivery.content] = delivery
