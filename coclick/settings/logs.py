"""Where the logs are, and how they are read."""

import codecs
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from coclick.settings.section import Section


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"there is no encoding {name!r}; try utf-8, utf-16 or cp1252") from None


class EventLog(Section):
    columns: dict[str, str] = {}


class AttributeLog(EventLog):
    categorical: list[str] = []
    numeric: list[str] = []
    ignore: list[str] = []


class Logs(Section):
    path: Path = Path("logs")
    start: date = date(2000, 1, 1)
    grace_minutes: int = Field(60, ge=0)
    marker: str | None = None
    late_days: int = Field(3, ge=0)
    max_user_clicks: PositiveInt = 1000
    time_format: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    clicks: EventLog = EventLog()
    page_views: EventLog = EventLog()
    candidates: EventLog = EventLog()
    items: AttributeLog = AttributeLog()
    users: AttributeLog = AttributeLog()
