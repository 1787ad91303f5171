"""The home's time zone as DuckDB macros.

DuckDB has zone data of its own, which may be older than Python's. Python's decides where days begin, so it must also
decide what a time without an offset means.
"""

from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

# No zone has changed its offset and changed back within this time.
STEP_SECONDS = 5 * 86_400
YEARS_AHEAD = timedelta(days=5 * 365)

# When each offset begins, and the offset, in seconds.
type Offsets = list[tuple[int, int]]


@cache
def zone_macros(zone: ZoneInfo, first_day: date) -> str:
    """local_time() gives the instant of a wall-clock time in the zone, and local_day() the day of an instant."""
    offsets = _offsets(zone, first_day)
    # A wall-clock time that occurs twice is read as the later instant.
    by_clock = [(begins + offset, offset) for begins, offset in offsets]
    return f"""
        CREATE MACRO local_time(clock) AS make_timestamptz({_shifted("epoch_us(clock)", "-", by_clock)});
        CREATE MACRO local_day(instant) AS make_timestamp({_shifted("epoch_us(instant)", "+", offsets)})::DATE;"""


def _offsets(zone: ZoneInfo, first_day: date) -> Offsets:
    def offset(second: int) -> int:
        return int((datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds())

    first = int(datetime.combine(max(first_day, date(1970, 1, 1)), time(), UTC).timestamp()) - STEP_SECONDS
    offsets = [(first, offset(first))]
    for start in range(first, int((datetime.now(UTC) + YEARS_AHEAD).timestamp()), STEP_SECONDS):
        if (new := offset(start + STEP_SECONDS)) != offsets[-1][1]:
            changed = bisect_left(range(start, start + STEP_SECONDS), True, key=lambda second: offset(second) == new)
            offsets.append((start + changed, new))
    return offsets


def _shifted(micros: str, sign: str, offsets: Offsets) -> str:
    if len(offsets) == 1:
        return f"{micros} {sign} {_search(offsets)}"
    # The list gives the argument a name, so that it is evaluated once.
    return f"[micros {sign} {_search(offsets)} FOR micros IN [{micros}]][1]"


def _search(offsets: Offsets) -> str:
    """A binary search for the offset at `micros`."""
    if not (middle := len(offsets) // 2):
        return f"({offsets[0][1] * 10**6})"
    earlier, later = _search(offsets[:middle]), _search(offsets[middle:])
    return f"CASE WHEN micros < {offsets[middle][0] * 10**6} THEN {earlier} ELSE {later} END"
