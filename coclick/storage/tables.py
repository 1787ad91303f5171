"""How a table built from other tables is declared: its query is sql/NAME.sql, and this says what it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.slices import Slicing
from coclick.storage.snapshots import seen_on

# The days of an input that a day reads, as offsets from it.
Span = Callable[[Settings], range]
Inputs = dict[str, list[Partition]]


def today(settings: Settings) -> range:
    return range(1)


def yesterday(settings: Settings) -> range:
    return range(-1, 0)


def tomorrow(settings: Settings) -> range:
    return range(1, 2)


def since_yesterday(settings: Settings) -> range:
    return range(-1, 1)


def until_tomorrow(settings: Settings) -> range:
    return range(2)


def around_today(settings: Settings) -> range:
    return range(-1, 2)


def window(settings: Settings) -> range:
    return range(1 - settings.graph.days, 1)


def shifted(day: date, offsets: range) -> list[date]:
    return [day + timedelta(days=offset) for offset in offsets]


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    reads: Mapping[str, Span]
    parameters: Callable[[Settings], dict[str, Any]] = field(default=lambda settings: {})
    # The attribute log whose snapshot it reads: the one in force when the next day begins.
    snapshot: str | None = None
    # Whether late events stop rebuilding it once it is more than logs.late_days old.
    settles: bool = False
    # Whether it describes the start of the next day. It is then built for the eve of the first day too.
    serves_next_day: bool = False
    slicing: Slicing | None = None

    def inputs(self, lake: Lake, day: date, first: date | None = None, last: date = date.max) -> Inputs:
        """The partitions that a day reads, of those from `first` to `last`."""
        first, inputs = first or lake.settings.logs.start, {}
        for name, span in self.reads.items():
            days = shifted(day, span(lake.settings))
            # What is read of yesterday alone describes today, and is there for the eve of the first day.
            inputs[name] = lake.select(name, [each for each in days if first <= each <= last or span is yesterday])
        if self.snapshot:
            inputs[self.snapshot] = seen_on(lake, self.snapshot, day + timedelta(days=1))
        return inputs

    def values(self, settings: Settings, day: date) -> dict[str, Any]:
        return {**self.parameters(settings), "day": day, "day_end": settings.end_of(day)}

    def has_expired(self, lake: Lake, day: date) -> bool:
        """Whether retention has removed some of what the day reads."""
        return day + timedelta(days=min(span(lake.settings).start for span in self.reads.values())) < lake.horizon
