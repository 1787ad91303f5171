"""Following a table's updates, deletes and compactions: the days of the parts that it has lost are read again."""

from collections import Counter
from collections.abc import Sequence, Set
from datetime import date, timedelta

from coclick.ingest.deliveries import Deliveries
from coclick.ingest.files import LogFile
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery
from coclick.utils.progress import log as logger

# A day has expired if the table, up to and including it, keeps under this share of its rows.
EXPIRED_SHARE = 0.2


def days_of(records: Sequence[Delivery]) -> set[date]:
    return {date.fromisoformat(day) for record in records for day, rows in record.days.items() if rows}


class TableChanges:
    def __init__(self, lake: Lake, history: Deliveries, log: str, files: Sequence[LogFile]) -> None:
        self.lake, self.history, self.log, self.files = lake, history, log, files
        self.gone = history.superseded(log, files)
        self.touched = days_of(self.gone) & lake.partitions[log].keys()
        names = {file.name for file in files} | {record.file for record in self.gone}
        # Rows from a file that has been rotated away could not be read again.
        self.days = self.touched - days_of([record for record in history.of(log) if record.file not in names])

    def settle(self, reingested: Set[date]) -> set[date]:
        """Once the new parts have been read: forget the others, and return the days to replace.

        A table that drops its oldest days is expiring them. They keep their rows, and so does the next day,
        which it may have cut.
        """
        remaining = Counter[str]()
        for record in filter(None, map(self.history.unchanged, self.files if self.gone else ())):
            remaining.update(record.days)
        expired = {
            day
            for day in self.touched
            if sum(rows for each, rows in remaining.items() if each <= str(day))
            < EXPIRED_SHARE * self.lake.partitions[self.log][day].rows
        }
        kept = (self.days - reingested) & (expired | {day + timedelta(days=1) for day in expired})
        if expired - reingested:
            logger.info("The table of %s has dropped the days up to %s. They stay stored.", self.log, max(expired))
        self.history.remove(self.gone)
        for record in self.gone:
            if days := {day: rows for day, rows in record.days.items() if date.fromisoformat(day) in kept}:
                name = f"{record.file} (expired)"
                self.history.add(
                    Delivery(self.log, name, record.content, record.stamp, None, sum(days.values()), days=days)
                )
        return self.days - kept
