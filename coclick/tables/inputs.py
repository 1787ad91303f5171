"""Which partitions of the lake a table's day reads."""

from datetime import date, timedelta

from coclick.spec.tables import Table
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.snapshots import visible_snapshot
from coclick.utils.times import shifted

type Inputs = dict[str, list[Partition]]


def inputs_of(lake: Lake, table: Table, day: date, first: date | None = None, last: date = date.max) -> Inputs:
    """The partitions that a day reads, limited to the days from `first` to `last`."""
    first, inputs = first or lake.settings.logs.start, {}
    for name, span in table.reads.items():
        if span == "snapshot":
            inputs[name] = visible_snapshot(lake, name, day + timedelta(days=1))
            continue
        days = shifted(day, table.offsets(name, lake.settings))
        # A table that describes the next day also exists for the day before the first.
        is_unbounded = name in lake.catalog.tables and lake.catalog.tables[name].serves_next_day
        inputs[name] = lake.select(name, [other for other in days if first <= other <= last or is_unbounded])
    return inputs


def with_history(lake: Lake, table: Table, day: date, inputs: Inputs) -> Inputs:
    """The inputs, with the days before the window for those that are read from the beginning."""
    start = lake.settings.logs.start
    histories = {name: lake.select(name) for name, span in table.reads.items() if span == "all"}
    return inputs | {name: [each for each in stored if start <= each.day <= day] for name, stored in histories.items()}


def inputs_have_expired(lake: Lake, table: Table, day: date) -> bool:
    """Whether retention has removed some of what the day reads."""
    earliest = min(table.offsets(name, lake.settings).start for name in table.reads)
    return day + timedelta(days=earliest) < lake.horizon
