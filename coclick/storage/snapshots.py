"""Which snapshot of the items' or the users' attributes a day's requests see."""

from datetime import date, timedelta

from coclick.spec.schemas import REDACTED
from coclick.storage.lake import Lake
from coclick.storage.records import Partition


def is_dated(snapshot: Partition) -> bool:
    return bool(snapshot.recipe.get("dated"))


def serves_from(snapshot: Partition) -> date:
    """An export named for a day may have been made after it, and know its clicks."""
    return snapshot.day + timedelta(days=is_dated(snapshot))


def snapshot_for_day(lake: Lake, log: str, day: date) -> Partition | None:
    """The newest that serves by this day. The first also serves the days before it."""
    snapshots = lake.select(log)
    return next((each for each in reversed(snapshots) if serves_from(each) <= day), next(iter(snapshots), None))


def visible_snapshot(lake: Lake, log: str, day: date) -> list[Partition]:
    """The snapshot in force, if there is one, without any attribute that gives the day's clicks away."""
    if not (snapshot := snapshot_for_day(lake, log, day)):
        return []
    redacted = lake.partitions[REDACTED[log]].get(snapshot.day)
    return [redacted if redacted and redacted.files and str(day) <= redacted.recipe["through"] else snapshot]
