"""Expectations of the declared fields: one that is usually filled must stay so."""

from datetime import date
from typing import Any

from coclick.checks.bounds import Bound, expected_count, lower_bound
from coclick.engines.duckdb import Engine
from coclick.spec.features import Feature
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import LogCheck

# By log: the rows that are counted, and the profile's count of them. Candidates have no user, so bots' stay.
ROWS = {
    "page_views": (f"page_views ANTI JOIN ({query_text('tables/bots')}) USING (user_id)", "human_page_views"),
    "candidates": ("candidates", "candidates"),
}
# In a profile: the fields that were declared after the day was first checked.
DECLARED_LATER = "fields_declared_later"


def declared_fields(lake: Lake) -> list[Feature]:
    return [feature for feature in lake.catalog.features if feature.is_field]


def fill_counts(engine: Engine, fields: list[Feature], **parameters: int) -> dict[str, int]:
    counts: dict[str, int] = {}
    for log, (rows, _) in ROWS.items():
        if columns := [f"count({each.log_column}) AS {_count_of(each)}" for each in fields if each.source == log]:
            counts |= engine.arrow(f"SELECT {', '.join(columns)} FROM {rows}", **parameters).to_pylist()[0]
    return counts


def filled_share(profile: dict[str, Any], field: Feature) -> float:
    return profile.get(_count_of(field), 0) / (profile.get(ROWS[field.source][1]) or 1)


def declared_later(lake: Lake, day: date) -> list[str]:
    """A stored day is not held to a later declaration: its files may be gone, and it may have been accepted."""
    return [
        field.column
        for check in lake.ledger.all(LogCheck, LogCheck.day == day)
        for field in declared_fields(lake)
        if _count_of(field) not in check.profile or field.column in check.profile.get(DECLARED_LATER, ())
    ]


def fill_bounds(profile: dict[str, Any], earlier: list[LogCheck], fields: list[Feature], share: float) -> list[Bound]:
    bounds = []
    for field in fields:
        part, total = _count_of(field), ROWS[field.source][1]
        usual = expected_count(profile, earlier, part, total)
        message = (
            f"{profile[part]:,} of {profile[total]:,} {field.source} have {field.origin} where {usual:,.0f} would be "
            "usual (checks.min_filled)"
        )
        bounds += lower_bound(part, message, share, usual)
    return bounds


def _count_of(field: Feature) -> str:
    return f"{field.source}_with_{field.column}"
