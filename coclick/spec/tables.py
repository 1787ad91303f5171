"""The derived tables. Each is one file, sql/tables/NAME.sql, whose /* header */ is a Table in TOML."""

import re
import tomllib
from datetime import date
from graphlib import TopologicalSorter
from operator import attrgetter
from types import SimpleNamespace
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field

from coclick.graph import terms
from coclick.settings import Settings
from coclick.spec.queries import SQL_FOLDER, query_text

# In build order. The features DAG has a task for each.
StageName = Literal["behaviour", "graph", "features", "samples"]
# The days of an input that day D reads: "D", "D-1..D+1", or "window" for the graph.days days that end with D.
# "snapshot" is an attribute log's snapshot for the next day. "all" is every day up to D, though only a change within
# the window makes D stale.
Days = Annotated[str, Field(pattern=r"^(window|all|snapshot|D([+-]\d+)?(\.\.D([+-]\d+)?)?)$")]
DEFAULT_ROW_GROUP_ROWS = 122_880


def _parse_columns(text: str | dict[str, str]) -> dict[str, str]:
    """From `name TYPE, name TYPE`, as in CREATE TABLE."""
    return text if isinstance(text, dict) else dict(re.findall(r"(\w+) +(\w+(?:\([^)]*\))?(?:\[\])*)", text))


class Slicing(BaseModel, frozen=True, extra="forbid"):
    """How to run the query on ranges of a key when it would not fit in memory. See engines/slices.py."""

    table: str
    key: str
    row_bytes: int  # roughly the memory that the query takes for each row of that table
    shared: str | None = None  # an included query that reads every key, and so is run once for all slices


class Table(BaseModel, frozen=True, extra="forbid"):
    name: str
    query: str
    stage: StageName | None = None  # a table without one is computed on demand, and not stored
    reads: dict[str, Days]
    gives: Annotated[dict[str, str], BeforeValidator(_parse_columns)]
    parameters: dict[str, str] = {}  # for each $name in the query: a setting, or a pattern of graph/terms.py
    constants: dict[str, int] = {}
    # Whether late events stop rebuilding a partition once it is more than logs.late_days old.
    freezes: bool = False
    # Whether it describes the start of the next day. It is then also built for the day before the first.
    serves_next_day: bool = False
    slicing: Slicing | None = None
    # Training holds one row group of samples in memory at a time, and a slice skips whole row groups.
    row_group_rows: int = DEFAULT_ROW_GROUP_ROWS
    # Lists of ids that are stored as integers. See utils/numbered_ids.py. Only DuckDB can read them back as text.
    numbered: list[str] = []
    # Whether it runs in DuckDB whatever the engine, with the macros that parse cells.
    is_local: bool = False
    # Messages, each with a query on the view `built` that must give no row. {} stands for the row's value.
    checks: dict[str, str] = {}
    file: str | None = None  # the user's file that the query is from

    def offsets(self, name: str, settings: Settings) -> range:
        """The days that it reads of an input, relative to its own."""
        if self.reads[name] == "snapshot":
            return range(1)
        if self.reads[name] in ("window", "all"):
            return range(1 - settings.graph.days, 1)
        ends = [int(end[1:] or 0) for end in self.reads[name].split("..")]
        return range(ends[0], ends[-1] + 1)

    def parameter_values(self, settings: Settings) -> dict[str, Any]:
        sources = SimpleNamespace(**vars(settings), terms=terms)
        return {name: attrgetter(path)(sources) for name, path in self.parameters.items()} | self.constants

    def query_values(self, settings: Settings, day: date) -> dict[str, Any]:
        return {**self.parameter_values(settings), "day": day, "day_end": settings.end_of(day)}


def in_build_order(tables: dict[str, Table]) -> dict[str, Table]:
    """Each table after those that it reads. Snapshots are checked for leaks against `counts`."""
    after = {name: [*table.reads, *["counts"] * ("snapshot" in table.reads.values())] for name, table in tables.items()}
    return {name: tables[name] for name in TopologicalSorter(after).static_order() if name in tables}


def _load(name: str) -> Table:
    text = (SQL_FOLDER / "tables" / f"{name}.sql").read_text(encoding="utf-8")
    header = tomllib.loads(text.partition("/*")[2].partition("*/")[0])
    return Table(name=name, query=query_text(f"tables/{name}"), **header)


_NAMES = sorted(file.name[:-4] for file in (SQL_FOLDER / "tables").iterdir() if file.name.endswith(".sql"))
TABLES = in_build_order({name: _load(name) for name in _NAMES})
STAGES = get_args(StageName)
