"""Expectations of the labels that a day's logs will give. They can be wrong even if every row is valid."""

import statistics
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
from coclick.settings import Settings
from coclick.storage.records import LogCheck

# With no earlier day to compare with, this share of the clicks that have a page must be near it in time.
MIN_TIMELY = 0.5


def label_bounds(profile: dict[str, Any], earlier: list[LogCheck], settings: Settings) -> list[Bound]:
    limits, pages = settings.checks, profile["pages"]
    message = (
        f"{profile['shared_requests']:,} of {pages:,} request ids have rows of several users, so different pages "
        "would be merged; make the ids unique across servers (checks.max_shared_requests)"
    )
    bounds = [Bound("shared_requests", message, max_value=max(TOLERATED_BAD_ROWS, limits.max_shared_requests * pages))]

    usual = expected_count(profile, earlier, "attributed_clicks", "human_clicks", min_days=1)
    message = (
        f"{profile['attributed_clicks']:,} of {profile['human_clicks']:,} clicks label a page where {usual:,.0f} "
        "would be usual (checks.min_attributed)"
    )
    bounds += lower_bound("attributed_clicks", message, limits.min_attributed, usual)

    for events in ("clicks", "pages"):
        part, total = f"unrepeated_{events}", f"different_{events}"
        usual = expected_count(profile, earlier, part, total, min_days=1)
        message = (
            f"{profile[total] - profile[part]:,} of {profile[total]:,} {events} are duplicated under other ids or "
            f"times, where {profile[total] - usual:,.0f} would be usual (checks.min_unrepeated)"
        )
        bounds += lower_bound(part, message, limits.min_unrepeated, usual)
    return bounds + _gap_bounds(profile, earlier, settings)


def _gap_bounds(profile: dict[str, Any], earlier: list[LogCheck], settings: Settings) -> list[Bound]:
    """Clicks that have a page, but are too far from it in time to label it."""
    clicks, share = profile["clicks_with_page"], settings.checks.min_attributed
    if clicks < MIN_COUNT:
        return []
    usual = expected_count(profile, earlier, "attributed_clicks", "clicks_with_page", min_days=1)
    gaps = [gap for check in earlier[-BASELINE_DAYS:] if (gap := check.profile.get("gap_seconds")) is not None]
    min_timely = share * usual if earlier else min(share, MIN_TIMELY) * clicks
    usually = f", where the usual gap is {_duration(statistics.median(gaps))}" if gaps else ""
    gap = profile["untimely_gap_seconds"] or 0
    message = (
        f"{profile['untimely_clicks']:,} of {clicks:,} clicks are too far from their page to label it: typically "
        f"{_duration(abs(gap))} {'before' if gap < 0 else 'after'} it{usually}. One log's clock or time zone may be "
        f"off, or features.attribution_minutes ({settings.features.attribution_minutes}) too short "
        "(checks.min_attributed)"
    )
    return [Bound("untimely_clicks", message, max_value=clicks - min_timely + noise_margin(min_timely) / 2)]


def _duration(seconds: float) -> str:
    return f"{seconds:,.0f} seconds" if abs(seconds) < 120 else f"{seconds / 60:,.0f} minutes"
