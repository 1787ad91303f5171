"""The gate on a day's logs."""

import statistics
from datetime import date, timedelta
from typing import Any

from coclick.checks.bounds import (
    BASELINE_DAYS,
    MIN_COUNT,
    TOLERATED_BAD_ROWS,
    Bound,
    expected_count,
    lower_bound,
    noise_margin,
)
from coclick.checks.data_docs import write_page
from coclick.checks.expectations import validate
from coclick.checks.fields import DECLARED_LATER, declared_fields, declared_later, fill_bounds, fill_counts
from coclick.checks.labels import label_bounds
from coclick.engines.configured import connect_for_tables
from coclick.settings.checks import Checks
from coclick.spec.limits import MAX_PAGE_ITEMS
from coclick.spec.queries import query_text
from coclick.spec.schemas import EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.records import LogCheck, Partition
from coclick.utils.digest import digest

# Read only by the feature gate and by `status`, so changing them invalidates no log check.
OTHER_SETTINGS = {"min_coverage", "max_churn", "features", "stale_hours", "stale_model_days", "max_parity_difference"}

BASELINE_WEEKS = 4

# Counts that should stay near their usual share of another: that other count, and the wording for the message.
FILL_RATES = {
    "clicks_with_user_id": ("human_clicks", "clicks have a user_id"),
    "clicks_with_request_id": ("human_clicks", "clicks have a request_id"),
    "clicks_with_query": ("human_clicks", "clicks have a query"),
    "pages_with_user_id": ("pages", "pages have a user_id"),
    "pages_with_query": ("pages", "pages have a query"),
    "pages_with_candidates": ("pages", "pages have candidates"),
    "joined_by_time": ("clicks_by_time", "clicks are on an item that their user was shown"),
}


def is_current(lake: Lake, check: LogCheck) -> bool:
    """Whether the result still applies. If not, the day must be checked again."""
    if check.day == lake.horizon:
        return True  # it was checked together with the day before, which has expired
    return check.inputs == _inputs(lake, check.day)


def check_day(lake: Lake, day: date, earlier: list[LogCheck]) -> LogCheck:
    """Check a day against the earlier ones that passed or were accepted."""
    settings, limits = lake.settings, lake.settings.checks
    fields, exempt = declared_fields(lake), declared_later(lake, day)
    with connect_for_tables(settings) as engine:
        for view, partitions in _input_partitions(lake, day).items():
            engine.expose(view, view.removeprefix("earlier_"), lake.paths(partitions))
        (profile,) = engine.arrow(query_text("checks/logs"), **_parameters(lake)).to_pylist()
        profile |= fill_counts(engine.local, fields, **_parameters(lake))
        bounds = [Bound(log, f"it has no {log}", min_value=1) for log in _required_logs(lake, day, earlier)]
        bounds += validity_bounds(profile, limits) + volume_bounds(day, profile, earlier, limits)
        bounds += drift_bounds(profile, earlier, limits) + label_bounds(profile, earlier, settings)
        bounds += fill_bounds(
            profile, earlier, [each for each in fields if each.column not in exempt], limits.min_filled
        )
        unmet, results = validate(engine.local, "logs", profile, bounds, limits.logs)
    if exempt:
        profile[DECLARED_LATER] = exempt
    failures = list(unmet.values())
    write_page(settings, day, "logs", failures, results)
    return LogCheck(day=day, inputs=_inputs(lake, day), profile=profile, failures=failures, unmet=list(unmet))


def validity_bounds(profile: dict[str, Any], limits: Checks) -> list[Bound]:
    """Bounds that do not depend on earlier days."""
    bounds = []
    for log in EVENT_LOGS:
        rows, quarantined = profile[log], profile[f"{log}_quarantined"]
        max_value = max(TOLERATED_BAD_ROWS, limits.max_quarantined * (rows + quarantined))
        message = f"{quarantined:,} of {rows + quarantined:,} {log} rows are in quarantine (checks.max_quarantined)"
        bounds.append(Bound(f"{log}_quarantined", message, max_value=max_value))
    clicks, joined = profile["clicks_by_request"], profile["joined_clicks"]
    if clicks >= MIN_COUNT and profile["page_views"]:
        message = f"only {joined:,} of {clicks:,} clicks name a page that showed their item (checks.min_joined)"
        bounds.append(Bound("joined_clicks", message, min_value=limits.min_joined * clicks))
    message = f"one request_id shows {profile['largest_page']:,} items, and the limit is {MAX_PAGE_ITEMS:,}"
    return [*bounds, Bound("largest_page", message, max_value=MAX_PAGE_ITEMS)]


def volume_bounds(day: date, profile: dict[str, Any], earlier: list[LogCheck], limits: Checks) -> list[Bound]:
    """A log's usual volume is the last week's median, or this weekday's median if that is lower."""
    bounds = []
    weekdays = [check for check in earlier if check.day.weekday() == day.weekday()][-BASELINE_WEEKS:]
    for log in EVENT_LOGS:
        if earlier and (profile[log] or log == "candidates"):
            usual = _median_rows(earlier, log)
            # An accepted outage says nothing about its weekday.
            weekday_rows = [check.profile[log] for check in weekdays if check.profile[log]]
            usual = min(usual, statistics.median(weekday_rows or [usual]))
            message = f"it has {profile[log]:,} {log} where {usual:,.0f} are usual (checks.min_volume)"
            bounds += lower_bound(log, message, limits.min_volume, usual)
    return bounds


def drift_bounds(profile: dict[str, Any], earlier: list[LogCheck], limits: Checks) -> list[Bound]:
    """Columns that are usually filled, logs that usually join, and the CTR."""
    bounds = []
    for part, (total, description) in FILL_RATES.items():
        usual = expected_count(profile, earlier, part, total)
        message = f"{profile[part]:,} of {profile[total]:,} {description} where {usual:,.0f} would be usual"
        bounds += lower_bound(part, f"{message} (checks.min_filled)", limits.min_filled, usual)
    usual, views = expected_count(profile, earlier, "distinct_clicks", "human_page_views"), profile["human_page_views"]
    if usual >= MIN_COUNT:
        low, high = usual / limits.max_ctr_change, usual * limits.max_ctr_change
        message = f"its CTR is {profile['distinct_clicks'] / views:.2%} where {usual / views:.2%} is usual"
        message += " (checks.max_ctr_change)"
        bounds.append(Bound("distinct_clicks", message, low - noise_margin(low), high + noise_margin(high)))
    return bounds


def _required_logs(lake: Lake, day: date, earlier: list[LogCheck]) -> list[str]:
    """A home may log clicks alone. One that logs page views must have them every day."""
    nearby = lake.select("page_views", [day] if earlier else [day, day + timedelta(days=1)])
    had_page_views = earlier and (earlier[-1].profile["page_views"] or _median_rows(earlier, "page_views"))
    return ["clicks", "page_views"] if nearby or had_page_views else ["clicks"]


def _median_rows(earlier: list[LogCheck], log: str) -> float:
    return statistics.median(check.profile[log] for check in earlier[-BASELINE_DAYS:])


def _inputs(lake: Lake, day: date) -> str:
    versions = [partition.version for partitions in _input_partitions(lake, day).values() for partition in partitions]
    limits = lake.settings.checks.model_dump(exclude=OTHER_SETTINGS)
    fields = sorted(field.log_column for field in declared_fields(lake))
    return digest(query_text("checks/logs"), limits, _parameters(lake), versions, *fields)


def _parameters(lake: Lake) -> dict[str, int]:
    settings = lake.settings
    return {
        "max_user_clicks": settings.logs.max_user_clicks,
        "attribution_minutes": settings.features.attribution_minutes,
    }


def _input_partitions(lake: Lake, day: date) -> dict[str, list[Partition]]:
    partitions = {table: lake.select(table, [day]) for table in (*EVENT_LOGS, "quarantine")}
    return partitions | {"earlier_page_views": lake.select("page_views", [day - timedelta(days=1)])}
