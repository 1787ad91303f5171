"""The built-in expectations, each a range for one count in a profile."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from coclick.storage.records import LogCheck

# Below this a count is mostly noise, and a small shop would fail for no reason.
MIN_COUNT = 50
# This many bad rows fail no day, however small.
TOLERATED_BAD_ROWS = 10
BASELINE_DAYS, MIN_DAYS_FOR_A_RATE = 7, 3


@dataclass(frozen=True)
class Bound:
    """An expectation of one column of the profile, and what to say when it is not met."""

    column: str
    message: str
    least: float | None = None
    most: float | None = None


def noise_margin(count: float) -> float:
    """How far a count may stray past its limit by chance: three standard deviations, and at most half of it."""
    return min(3 * math.sqrt(count), count / 2)


def expected_count(
    profile: dict[str, Any], earlier: list[LogCheck], part: str, whole: str, days: int = MIN_DAYS_FOR_A_RATE
) -> float:
    """What a count would be at its usual share of another, or 0 with fewer earlier `days` to tell by."""
    profiles = [check.profile for check in earlier[-BASELINE_DAYS:] if check.profile.get(whole)]
    rates = [each[part] / each[whole] for each in profiles if part in each]
    return statistics.median(rates) * profile[whole] if len(rates) >= days else 0


def lower_bound(column: str, message: str, share: float, usual: float) -> list[Bound]:
    """A floor at a share of what is expected, unless that is too little to tell by."""
    floor = share * usual
    return [Bound(column, message, least=floor - noise_margin(floor))] if usual >= MIN_COUNT else []
