"""What `coclick init` learns about the logs."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Sample:
    """What the proposed settings make of some of the logs."""

    pages: int
    impressions: int
    clicks: int
    clicked: int  # the impressions that a click labels
    found: int  # the clicks that find their page


@dataclass
class Findings:
    logs: dict[str, Any]  # the settings under [logs]
    files: dict[str, int] = field(default_factory=dict)  # how many each log has
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # each log's first rows, as parsed
    unused: dict[str, dict[str, Any]] = field(default_factory=dict)  # sections that would use the other columns
    notes: list[str] = field(default_factory=list)  # what was assumed, and what is left out
    problems: list[str] = field(default_factory=list)  # what must be fixed before a first run
    suspects: list[tuple[str, str]] = field(default_factory=list)  # each log and column that may be mapped wrongly
    sample: Sample | None = None
