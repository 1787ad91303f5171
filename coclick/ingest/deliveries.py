"""Telling which files have been read before."""

from datetime import date

from coclick.ingest.files import LogFile
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery


class Deliveries:
    def __init__(self, lake: Lake) -> None:
        self.first_day = first_day(lake)
        self.by_stamp: dict[tuple[str, str, str], Delivery] = {}
        self.by_content: dict[tuple[str, str], Delivery] = {}
        self.new: list[Delivery] = []  # for the ledger
        for delivery in lake.ledger.all(Delivery):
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

    def add(self, delivery: Delivery) -> None:
        self.new.append(delivery)
        self._know_content(delivery)

    def _know_content(self, delivery: Delivery) -> None:
        # Empty files are all alike, and each may stand for a day of its own.
        if delivery.accepted or delivery.duplicates or delivery.quarantined:
            self.by_content[delivery.log, delivery.content] = delivery


def first_day(lake: Lake) -> date:
    """No earlier day is stored: it is before logs.start, or retention has removed it."""
    return max(lake.settings.logs.start, lake.horizon)
