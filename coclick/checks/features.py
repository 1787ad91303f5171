"""The gate on a day's features: they must not cover its clicks much worse than the live ones do."""

from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from coclick.checks.bounds import MIN_COUNT, Bound, lower_bound, noise_margin
from coclick.checks.data_docs import write_index, write_page
from coclick.checks.declared_coverage import clicks_with_declared_attributes, coverage_bounds, coverage_counts
from coclick.checks.expectations import validate
from coclick.engines.configured import TableEngine, connect_for_tables
from coclick.settings import Settings
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import FeatureCheck
from coclick.tables import user_features
from coclick.utils.digest import digest

TABLES = ("item_features", "neighbors", "behaviour")
SETTINGS = {"min_coverage", "max_churn", "features"}


def current_feature_check(lake: Lake, day: date) -> FeatureCheck | None:
    """The check of the day's current features, if there is one."""
    checks = lake.ledger.all(FeatureCheck, FeatureCheck.day == day, FeatureCheck.inputs == _inputs(lake, day))
    return checks[0] if checks else None


def check_features(lake: Lake, day: date, live_day: date | None, live_items: pa.Table | None) -> FeatureCheck:
    """Compare the day's item features with those that are live, if any are."""
    settings = lake.settings
    with connect_for_tables(settings) as engine:
        for table in TABLES:
            lake.expose(engine, table, [day])
        _expose_live_items(engine, live_items)
        if settings.checks.features:
            engine.local.run(f"CREATE VIEW user_features AS {user_features.query_for_days(lake, [day])}")
        (profile,) = engine.arrow(query_text("checks/features")).to_pylist()
        profile |= coverage_counts(engine.local, lake, day, live_day)
        # Declaring an attribute's type moves it out of the maps that the query counts.
        described = max(profile["clicks_with_attributes"], clicks_with_declared_attributes(profile, lake))
        profile["clicks_with_attributes"] = described
        bounds = coverage(profile, settings) + churn(profile, settings, (day - live_day).days if live_day else 0)
        bounds += coverage_bounds(profile, lake)
        unmet, results = validate(engine.local, "features", profile, bounds, settings.checks.features)
    failures = list(unmet.values())
    write_page(settings, day, "features", failures, results)
    check = FeatureCheck(day=day, inputs=_inputs(lake, day), profile=profile, failures=failures, unmet=list(unmet))
    # Late events keep changing a day's features, and must not undo the operator's decision on these same failures.
    for previous in lake.ledger.all(FeatureCheck, FeatureCheck.day == day):
        if unmet.keys() <= set(previous.unmet) or failures == previous.failures:
            check.accepted_because = previous.accepted_because
    lake.ledger.save(check)
    write_index(lake.ledger)
    return check


def coverage(profile: dict[str, Any], settings: Settings) -> list[Bound]:
    bounds = []
    for column, feature in {"clicks_with_neighbors": "neighbours", "clicks_with_attributes": "attributes"}.items():
        live = profile[f"live_{column}"]
        message = (
            f"they have {feature} for the items of {profile[column]:,} of its {profile['clicks']:,} clicks, "
            f"and the live ones for {live:,} (checks.min_coverage)"
        )
        bounds += lower_bound(column, message, settings.checks.min_coverage, live)
    return bounds


def churn(profile: dict[str, Any], settings: Settings, days_since_live: int) -> list[Bound]:
    linked, lost = profile["live_items_with_neighbors"], profile["items_that_lost_neighbors"]
    # Edges expire with their day, so the share of the window that has rolled off is added to the limit.
    limit = linked * (settings.checks.max_churn + max(1, days_since_live) / settings.graph.days)
    message = f"{lost:,} of the {linked:,} items that have neighbours would lose them all (checks.max_churn)"
    bound = Bound("items_that_lost_neighbors", message, max_value=limit + noise_margin(limit))
    return [bound] if linked >= MIN_COUNT else []


def _expose_live_items(engine: TableEngine, items: pa.Table | None) -> None:
    if items is None:
        items = engine.local.arrow("FROM item_features LIMIT 0")
    linked = pc.greater(pc.list_value_length(items["neighbors"]), 0)
    attributes = items.select(["item_id", "item_categories", "item_numbers"])
    engine.register("live_items", attributes.append_column("linked", linked))


def _inputs(lake: Lake, day: date) -> str:
    versions = [partition.version for table in TABLES for partition in lake.select(table, [day])]
    versions.append(user_features.features_version(lake, day))
    return digest(query_text("checks/features"), lake.settings.checks.model_dump(include=SETTINGS), versions)
