"""What the client gives back. dataclasses.asdict() of either answer is plain JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReleaseInfo:
    id: str
    day: str
    age_seconds: float  # since the end of its day


@dataclass(frozen=True)
class Profile:
    id: str
    known: bool
    impressions: int
    clicks: int
    ctr: float | None
    attributes: dict[str, str | float]


@dataclass(frozen=True)
class Lookup:
    release: ReleaseInfo
    user: Profile
    history: list[str]  # newest first
    history_times: list[int]  # epoch milliseconds
    context: list[list[str]]  # the items around each click of the history
    items: list[Profile]  # one for each item asked for, in order
    # Heaviest first, for the items asked for, the history's items, and the neighbours of the history's items.
    neighbors: dict[str, list[str]]


@dataclass(frozen=True)
class Ranking:
    release: ReleaseInfo
    model: str
    position: int | None  # the scores are for an item shown here; None if the model does not use position
    items: list[str]
    scores: list[float]
