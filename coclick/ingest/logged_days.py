"""The days that the logs cover. A few events from a wrong clock, far from the rest, are outliers and do not count."""

import statistics
from datetime import date, timedelta
from itertools import pairwise

from coclick.storage.lake import Lake
from coclick.storage.records import Acceptance
from coclick.utils.progress import pluralize

# The logs whose rows make a day. No other log opens one.
DAY_LOGS = ("clicks", "page_views")
# Days beyond a gap are outliers if together they have under this share of an average day's rows.
OUTLIER_SHARE = 0.1
# After a shorter gap, a nearly empty last day is more likely the end of an outage.
MIN_GAP_AT_THE_END = timedelta(days=7)


def first_day(lake: Lake) -> date:
    """No earlier day is stored: it is before logs.start, or retention has removed it."""
    return max(lake.settings.logs.start, lake.horizon)


def logged_days(lake: Lake) -> list[date]:
    """The days that have clicks or page views."""
    return sorted(_rows_by_day(lake).keys() - _outliers(lake).keys())


def describe_outlier_days(lake: Lake) -> list[str]:
    if not (outliers := {day: rows for day, rows in _outliers(lake).items() if rows}):
        return []
    days = ", ".join(map(str, sorted(outliers)[:5])) + (" and other days" if len(outliers) > 5 else "")
    return [
        f"{pluralize(sum(outliers.values()), 'row')} dated {days}, far from the rest of the logs, will not be used. "
        "They stay in `clicks` and `page_views`."
    ]


def _rows_by_day(lake: Lake) -> dict[date, int]:
    days = sorted({day for log in DAY_LOGS for day in lake.partitions[log] if day >= first_day(lake)})
    return {day: sum(partition.rows for log in DAY_LOGS for partition in lake.select(log, [day])) for day in days}


def _outliers(lake: Lake) -> dict[date, int]:
    rows = _rows_by_day(lake)
    days = list(rows)
    if not days or (days[-1] - days[0]).days < len(days):
        return {}
    # The mean is weighted by rows, so that many tiny outlier days cannot pull it down.
    threshold = OUTLIER_SHARE * statistics.fmean(rows.values(), [count + 1 for count in rows.values()])
    accepted = {acceptance.day for acceptance in lake.ledger.all(Acceptance) if not acceptance.rows}
    outliers: dict[date, int] = {}
    for ordered, min_gap in ((days, timedelta(days=1)), (days[::-1], MIN_GAP_AT_THE_END)):
        outer: dict[date, int] = {}
        for day, inner in pairwise(ordered):
            outer[day] = rows[day]
            if sum(outer.values()) >= threshold or min(day, inner) + timedelta(days=1) in accepted:
                break
            if abs(inner - day) > min_gap:
                outliers, outer = outliers | outer, {}
    return outliers
