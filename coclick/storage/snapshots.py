"""Which snapshot of the items' or the users' attributes a day's requests see."""

from datetime import date, timedelta

from coclick.spec.schemas import REDACTED
from coclick.storage.lake import Lake
from coclick.storage.records import Partition


def is_dated(snapshot: Partition) -> bool:
    return bool(snapshot.recipe.get("dated"))


def serves_from(snapshot: Partition) -> date:
    """A dated export serves from the next day, since it may have been made after its day and leak the clicks."""
    return snapshot.day + timedelta(days=is_dated(snapshot))


def snapshot_for_day(lake: Lake, log: str, day: date) -> Partition | None:
    """The newest snapshot in effect on this day. The first snapshot also covers the days before it."""
    snapshots = lake.select(log)
    return next((newest for newest in reversed(snapshots) if serves_from(newest) <= day), next(iter(snapshots), None))


def visible_snapshot(lake: Lake, log: str, day: date) -> list[Partition]:
    """The snapshot in effect, if there is one, without any attribute that leaks the day's clicks."""
    if not (snapshot := snapshot_for_day(lake, log, day)):
        return []
    redacted = lake.partitions[REDACTED[log]].get(snapshot.day)
    return [redacted if redacted and redacted.files and str(day) <= redacted.recipe["through"] else snapshot]
