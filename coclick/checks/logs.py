"""Judging a day's logs: SQL reduces them to one profile row, and Great Expectations judges that row."""

import os
import statistics
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import Any

from coclick.digest import digest
from coclick.ingest.columns import EVENT_LOGS
from coclick.settings.checks import Checks
from coclick.storage.engine import connect, query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Check, Partition

# Below these counts a share is mostly noise, and a small shop would fail for no reason.
FEW_ROWS = 50
FEW_QUARANTINED = 10

USUAL_OF_DAYS = 7
MAX_PAGE_ITEMS = 5000


@dataclass(frozen=True)
class Bound:
    """An expectation of one column of the profile, and what to say when it is not met."""

    column: str
    message: str
    least: float | None = None
    most: float | None = None


def check_inputs(lake: Lake, day: date) -> str:
    """Changes when the day must be judged again."""
    versions = [partition.version for partitions in _read_by(lake, day).values() for partition in partitions]
    return digest(query_text("checks/logs"), lake.settings.checks.model_dump(), versions)


def check_day(lake: Lake, day: date, earlier: list[Check]) -> Check:
    with connect(lake.settings) as engine:
        for table, partitions in _read_by(lake, day).items():
            engine.expose(table, table, lake.paths(partitions))
        (profile,) = engine.run(query_text("checks/logs"), day=day).to_arrow_table().to_pylist()
    usual = [check.profile for check in earlier][-USUAL_OF_DAYS:]
    failures = _unmet(profile, _bounds(profile, usual, lake.settings.checks))
    return Check(day=day, inputs=check_inputs(lake, day), profile=profile, failures=failures)


def _read_by(lake: Lake, day: date) -> dict[str, list[Partition]]:
    partitions = {table: lake.select(table, [day]) for table in (*EVENT_LOGS, "quarantine")}
    return partitions | {"page_views": lake.select("page_views", [day - timedelta(days=1), day])}


def _bounds(profile: dict[str, Any], earlier: list[dict[str, Any]], limits: Checks) -> list[Bound]:
    bounds = [Bound(log, f"it has no {log}", least=1) for log in ("clicks", "page_views")]
    for log in EVENT_LOGS:
        rows, quarantined = profile[log], profile[f"{log}_quarantined"]
        most = max(FEW_QUARANTINED, limits.max_quarantined * (rows + quarantined))
        message = f"{quarantined:,} of {rows + quarantined:,} {log} rows are in quarantine (checks.max_quarantined)"
        bounds.append(Bound(f"{log}_quarantined", message, most=most))
        usual = statistics.median(day[log] for day in earlier) if earlier else 0
        if usual >= FEW_ROWS and (rows or log == "candidates"):
            message = f"it has {rows:,} {log} where {usual:,.0f} are usual (checks.min_volume)"
            bounds.append(Bound(log, message, least=limits.min_volume * usual))
    clicks, joined = profile["clicks_by_request"], profile["joined_clicks"]
    if clicks >= FEW_ROWS and profile["page_views"]:
        message = f"only {joined:,} of {clicks:,} clicks name a page that showed their item (checks.min_joined)"
        bounds.append(Bound("joined_clicks", message, least=limits.min_joined * clicks))
    message = f"one request_id shows {profile['largest_page']:,} items, and the limit is {MAX_PAGE_ITEMS:,}"
    return [*bounds, Bound("largest_page", message, most=MAX_PAGE_ITEMS)]


def _unmet(profile: dict[str, Any], bounds: list[Bound]) -> list[str]:
    profiles = _profile_batches()

    import great_expectations as gx
    import pandas as pd

    expectations = [
        gx.expectations.ExpectColumnMaxToBeBetween(
            column=bound.column, min_value=bound.least, max_value=bound.most, meta={"message": bound.message}
        )
        for bound in bounds
    ]
    batch = profiles.get_batch(batch_parameters={"dataframe": pd.DataFrame([profile])})
    results = batch.validate(gx.ExpectationSuite("day", expectations=expectations)).results
    unmet = {result.expectation_config.meta["message"] for result in results if not result.success}
    return [bound.message for bound in bounds if bound.message in unmet]


@cache
def _profile_batches() -> Any:
    # Great Expectations takes seconds to import, and reports usage unless this is set first.
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        analytics_enabled=False,
        progress_bars=base.ProgressBarsConfig(globally=False),
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
    )
    source = gx.get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("coclick")
    return source.add_dataframe_asset("profile").add_batch_definition_whole_dataframe("day")
