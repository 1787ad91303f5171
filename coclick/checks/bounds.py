"""The built-in expectations, each a range for one count in a profile."""

import math
from dataclasses import dataclass

# Below this a count is mostly noise, and a small shop would fail for no reason.
FEW = 50


@dataclass(frozen=True)
class Bound:
    """An expectation of one column of the profile, and what to say when it is not met."""

    column: str
    message: str
    least: float | None = None
    most: float | None = None


def noise(count: float) -> float:
    """How far a count may stray past its limit by chance: three standard deviations, and at most half of it."""
    return min(3 * math.sqrt(count), count / 2)


def at_least(column: str, message: str, share: float, expected: float) -> list[Bound]:
    """A floor at a share of what is expected, unless that is too little to tell by."""
    floor = share * expected
    return [Bound(column, message, least=floor - noise(floor))] if expected >= FEW else []
