"""Reading times. The usual forms are in sql/ingest/parsers.sql; these are the ones that must be stated."""

from collections.abc import Sequence

from coclick.engines.duckdb import Engine
from coclick.engines.sql import literal
from coclick.ingest.parsing.time_zones import zone_macros
from coclick.settings import Settings
from coclick.spec.queries import query_text

DATES = [
    f"{order.replace('/', mark)}{mark}{year}" for order in ("%d/%m", "%m/%d") for mark in "/.-" for year in ("%y", "%Y")
]
CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S %z", "%H:%M:%S%z"]
FORMATS = [f"{day}{gap}{clock}" for day in DATES for gap in (" ", ", ") for clock in CLOCKS] + DATES + ["%Y-%m-%d"]


def define_parsers(engine: Engine, settings: Settings) -> None:
    engine.run(zone_macros(settings.timezone, settings.logs.start) + query_text("ingest/parsers"))


def parsed_time(text: str, stated: str | None) -> str:
    """An expression for the time that a text expression spells, or NULL."""
    usual = f"usual_time({text})"
    if not stated:
        return usual
    read = f"try_strptime({text}, {literal(stated)})"
    return f"coalesce({read if '%z' in stated.lower() else f'local_time({read})'}, {usual})"


def swapped(form: str) -> str:
    """The same format with day and month the other way round."""
    return "%m".join(part.replace("%m", "%d") for part in form.split("%d"))


def fitting_formats(engine: Engine, texts: Sequence[str], among: Sequence[str] = FORMATS) -> list[str]:
    """The formats that read the most of these times. Two come back where day and month could be swapped."""
    # %Y would also read 26, as the year 26.
    counts = ", ".join(f"count_if(year(try_strptime(text, {literal(form)})) >= 1970)" for form in among)
    read = [
        count or 0 for count in engine.row(f"SELECT {counts} FROM unnest($texts::VARCHAR[]) AS t(text)", texts=texts)
    ]
    best = [form for form, count in zip(among, read, strict=True) if count == max(read) > 0]
    return [form for form in best if form in (best[0], swapped(best[0]))]


def advice(formats: Sequence[str]) -> str:
    """How to state times that these formats fit."""
    if len(formats) == 2:
        return f'Set logs.time_format = "{formats[0]}" if the day comes first, or "{formats[1]}" if the month does'
    if formats:
        return f'Set logs.time_format = "{formats[0]}"'
    return 'Give their form as logs.time_format, such as "%d/%m/%Y %H:%M:%S"'
