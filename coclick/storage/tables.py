"""How a table built from other tables is declared: its query is sql/NAME.sql, and this says what it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from coclick.settings import Settings

# The days of an input that a day reads, as offsets from it.
Span = Callable[[Settings], range]


def today(settings: Settings) -> range:
    return range(1)


def yesterday(settings: Settings) -> range:
    return range(-1, 0)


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
