"""Expectations of the declared attributes and SQL features: each must cover about as many clicks as it does live."""

from datetime import date
from typing import Any

from coclick.checks.bounds import Bound, lower_bound
from coclick.engines.duckdb import Engine
from coclick.spec.features import Feature
from coclick.storage.lake import Lake
from coclick.storage.records import FeatureCheck


def coverage_counts(engine: Engine, lake: Lake, day: date, live_day: date | None) -> dict[str, int]:
    """For each feature: the day's clicks whose item or user has it, and how many would at the live release's share.

    Shares are compared, each of its own day's clicks, since a feature may describe who was active on that day.
    """
    counts = {}
    checks = lake.ledger.all(FeatureCheck, FeatureCheck.day == live_day) if _checked(lake) else []
    for feature in _checked(lake):
        table = next(name for name in _own_tables(lake) if feature.column in lake.catalog.schema(name))
        lake.expose(engine, table, [day])
        column = _count_of(feature)
        clicks, counts[column] = engine.row(
            f"SELECT count(*), count({feature.column}) FROM behaviour LEFT JOIN {table} USING ({feature.entity}_id)"
        )
        counts[f"live_{column}"] = round(clicks * _released_share(checks[0], column)) if checks else 0
    return counts


def clicks_with_declared_attributes(profile: dict[str, Any], lake: Lake) -> int:
    """At least this many clicks are on an item that has one."""
    return max((profile[_count_of(each)] for each in lake.catalog.features if each.source == "items"), default=0)


def coverage_bounds(profile: dict[str, Any], lake: Lake) -> list[Bound]:
    bounds = []
    for feature in _checked(lake):
        column = _count_of(feature)
        live = profile[f"live_{column}"]
        message = (
            f"they have {feature.name} for the {feature.entity}s of {profile[column]:,} of its {profile['clicks']:,} "
            f"clicks, where the live ones' share would be {live:,} (checks.min_coverage)"
        )
        bounds += lower_bound(column, message, lake.settings.checks.min_coverage, live)
    return bounds


def _checked(lake: Lake) -> list[Feature]:
    return [feature for feature in lake.catalog.features if feature.entity in ("item", "user")]


def _own_tables(lake: Lake) -> list[str]:
    return [name for name, table in lake.catalog.tables.items() if table.is_local]


def _released_share(check: FeatureCheck, column: str) -> float:
    """If the live day's features have changed since and are held, its check has kept the released share."""
    return check.profile.get(f"live_{column}" if check.blocks_release else column, 0) / (check.profile["clicks"] or 1)


def _count_of(feature: Feature) -> str:
    return f"clicks_with_{feature.column}"
