"""The built-in expectations, each a range for one count in a profile."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from coclick.storage.records import LogCheck

# Below this a count is mostly noise, and a small shop would fail for no reason.
MIN_COUNT = 50
# This many bad rows never fail a day, however small it is.
TOLERATED_BAD_ROWS = 10
BASELINE_DAYS, MIN_DAYS_FOR_A_RATE = 7, 3


@dataclass(frozen=True)
class Bound:
    """An expectation of one column of the profile, and the message for when it is not met."""

    column: str
    message: str
    min_value: float | None = None
    max_value: float | None = None


def noise_margin(count: float) -> float:
    """How far a count may exceed its limit by chance: three standard deviations, and at most half of it."""
    return min(3 * math.sqrt(count), count / 2)


def expected_count(
    profile: dict[str, Any], earlier: list[LogCheck], part: str, total: str, min_days: int = MIN_DAYS_FOR_A_RATE
) -> float:
    """The count of `part` at its usual share of `total`, or 0 with fewer than `min_days` of history."""
    profiles = [check.profile for check in earlier[-BASELINE_DAYS:] if check.profile.get(total)]
    rates = [past[part] / past[total] for past in profiles if part in past]
    return statistics.median(rates) * profile[total] if len(rates) >= min_days else 0


def lower_bound(column: str, message: str, share: float, expected: float) -> list[Bound]:
    """A floor at a share of the expected count, or no bound if that count is too small to be reliable."""
    floor = share * expected
    return [Bound(column, message, min_value=floor - noise_margin(floor))] if expected >= MIN_COUNT else []
