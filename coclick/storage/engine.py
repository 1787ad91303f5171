"""DuckDB, in memory and private to one step, so that steps never meet each other's file locks."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
from pydantic import ByteSize, TypeAdapter

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.schemas import SCHEMAS


@cache
def query_text(name: str) -> str:
    """The query in sql/NAME.sql, without its comments and layout, which must not make a table stale.

    `{{ NAME }}` in it stands for another query.
    """
    text = (files("coclick") / "sql" / f"{name}.sql").read_text(encoding="utf-8")
    text = " ".join(re.sub(r"('[^']*')|--.*", r"\1", text).split())
    return re.sub(r"\{\{ ([\w/]+) \}\}", lambda part: query_text(part[1]), text)


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `*` and `[` in it as a pattern."""
    return literal(glob.escape(str(path)))


_bytes = TypeAdapter(ByteSize).validate_python


@dataclass(frozen=True)
class Engine:
    connection: duckdb.DuckDBPyConnection
    scratch: Path

    def run(self, query: str, **values: Any) -> duckdb.DuckDBPyConnection:
        """Run a query, binding those of the values that it names as $parameters."""
        named = self.connection.extract_statements(query)[-1].named_parameters if values else ()
        return self.connection.execute(query, {name: value for name, value in values.items() if name in named})

    def rows(self, query: str, **values: Any) -> list[Any]:
        return self.run(query, **values).fetchall()

    def row(self, query: str, **values: Any) -> Any:
        return self.rows(query, **values)[0]

    @property
    def memory_bytes(self) -> int:
        return _bytes(self.row("SELECT current_setting('memory_limit')")[0])

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None:
        """Make a view of some of a table's files, or of none. It has every column, even one newer than a file."""
        columns = {"day": "DATE", **SCHEMAS[table]}
        source = f"SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in columns.items())} WHERE false"
        if paths:
            listed = ", ".join(map(file_literal, paths))
            source += (
                f" UNION ALL BY NAME FROM read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"
            )
        self.connection.execute(f"CREATE OR REPLACE VIEW {view} AS {source}")


@contextmanager
def connect(settings: Settings, memory_share: float = 1) -> Iterator[Engine]:
    # Spill files go in the home: the system's temporary folder is often small, or held in memory.
    (settings.home / "scratch").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.home / "scratch") as scratch:
        config: dict[str, Any] = {"temp_directory": scratch, "autoinstall_known_extensions": False}
        if settings.memory:
            config["memory_limit"] = f"{_bytes(settings.memory) * memory_share:.0f}B"
        with duckdb.connect(config=config) as connection:
            connection.execute(f"SET TimeZone = {literal(settings.timezone.key)}; SET enable_progress_bar = false")
            try:
                yield Engine(connection, Path(scratch))
            except duckdb.OutOfMemoryException as error:
                cause = str(error).splitlines()[0]
                raise CoclickError(f"{cause}. Raise the `memory` setting, or use a larger machine.") from None
