"""The queries in sql/."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path

SQL_FOLDER = files("coclick") / "sql"


@cache
def query_text(name: str) -> str:
    """The query in sql/NAME.sql. `{{ NAME }}` in it includes another.

    Comments and layout are removed, so that editing them makes no table stale.
    """
    text = (SQL_FOLDER / f"{name}.sql").read_text(encoding="utf-8")
    text = " ".join(re.sub(r"('[^']*')|--.*|/\*[\s\S]*?\*/", r"\1", text).split())
    return re.sub(r"\{\{ ([\w/]+) \}\}", lambda part: query_text(part[1]), text)


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
