"""Which partitions of the lake a table's day reads."""

from datetime import date, timedelta

from coclick.spec.tables import Table
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.snapshots import visible_snapshot
from coclick.utils.times import shifted

Inputs = dict[str, list[Partition]]


def inputs_of(lake: Lake, table: Table, day: date, first: date | None = None, last: date = date.max) -> Inputs:
    """The partitions that a day reads, limited to the days from `first` to `last`."""
    first, inputs = first or lake.settings.logs.start, {}
    for name, span in table.reads.items():
        days = shifted(day, table.offsets(name, lake.settings))
        # An input read as of the day before also exists for the day before the first.
        inputs[name] = lake.select(name, [other for other in days if first <= other <= last or span == "D-1"])
    if table.snapshot:
        inputs[table.snapshot] = visible_snapshot(lake, table.snapshot, day + timedelta(days=1))
    return inputs


def inputs_have_expired(lake: Lake, table: Table, day: date) -> bool:
    """Whether retention has removed some of what the day reads."""
    earliest = min(table.offsets(name, lake.settings).start for name in table.reads)
    return day + timedelta(days=earliest) < lake.horizon
