"""Parsing times. The usual formats are in sql/ingest/parsers.sql; these are the ones that need a time_format."""

import re
from collections.abc import Sequence

from coclick.engines.duckdb import Engine
from coclick.ingest.parsing.time_zones import zone_macros
from coclick.settings import Settings
from coclick.spec.queries import literal, query_text

DATES = [
    f"{order.replace('/', mark)}{mark}{year}" for order in ("%d/%m", "%m/%d") for mark in "/.-" for year in ("%y", "%Y")
]
CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S %z", "%H:%M:%S%z"]
FORMATS = [f"{day}{gap}{clock}" for day in DATES for gap in (" ", ", ") for clock in CLOCKS] + DATES + ["%Y-%m-%d"]
CLOCK = r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M|Z|[-+]\d\d:?\d\d)?"
DAY = r"20\d{6}|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
JOIN_HINT = "To join two columns, give the log query = \"SELECT *, date || ' ' || time AS event_time FROM source\""


def define_parsers(engine: Engine, settings: Settings) -> None:
    engine.run(zone_macros(settings.timezone, settings.logs.start) + query_text("ingest/parsers"))


def parsed_time(text: str, time_format: str | None) -> str:
    """A SQL expression that parses a text expression as a time, or gives NULL."""
    usual = f"usual_time({text})"
    if not time_format:
        return usual
    parsed = f"try_strptime({text}, {literal(time_format)})"
    return f"coalesce({parsed if '%z' in time_format.lower() else f'local_time({parsed})'}, {usual})"


def swap_day_month(fmt: str) -> str:
    """The same format with day and month the other way round."""
    return "%m".join(part.replace("%m", "%d") for part in fmt.split("%d"))


def matching_formats(engine: Engine, texts: Sequence[str], candidates: Sequence[str] = FORMATS) -> list[str]:
    """The format that parses the most of these times, or two if day and month could be swapped."""
    # %Y would also read 26, as the year 26.
    counters = ", ".join(f"count_if(year(try_strptime(text, {literal(fmt)})) >= 1970)" for fmt in candidates)
    query = f"SELECT {counters} FROM unnest($texts::VARCHAR[]) AS t(text)"
    counts = [count or 0 for count in engine.row(query, texts=texts)]
    best = [fmt for fmt, count in zip(candidates, counts, strict=True) if count == max(counts) > 0]
    return [fmt for fmt in best if fmt in (best[0], swap_day_month(best[0]))]


def format_hint(formats: Sequence[str], example: str) -> str:
    """What to tell the user to set, given the formats that match."""
    if re.fullmatch(CLOCK, example):
        return f"That is a time with no date. {JOIN_HINT}"
    if re.fullmatch(DAY, example):
        return f"That is a date with no time. Map event_time to a column that has both. {JOIN_HINT}"
    if len(formats) == 2:
        return f'Set logs.time_format = "{formats[0]}" if the day comes first, or "{formats[1]}" if the month does'
    if formats:
        return f'Set logs.time_format = "{formats[0]}"'
    return 'Set logs.time_format to their format, such as "%d/%m/%Y %H:%M:%S"'
