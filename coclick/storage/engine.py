"""DuckDB, in memory and private to one step, so that steps never meet each other's file locks."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol

import duckdb
import pyarrow as pa
from pydantic import ByteSize, TypeAdapter

from coclick import resources
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.schemas import SCHEMAS
from coclick.storage.scratch import scratch_folder

# Training reads samples a row group at a time, so their size bounds its memory. A slice skips whole row groups.
ROW_GROUP_ROWS = {
    "samples": 8192,
    **dict.fromkeys(["visitors", "user_features"], 16_384),
    **dict.fromkeys(["behaviour", "counts", "edges"], 32_768),
}


def row_group_rows(table: str) -> int:
    return ROW_GROUP_ROWS.get(table, 122_880)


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


def source(table: str, paths: Sequence[Path]) -> str:
    """The query of some of a table's files, or of none. It has every column, even one newer than a file."""
    columns = {"day": "DATE", **SCHEMAS[table]}
    empty = f"SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in columns.items())} WHERE false"
    files = f"read_parquet([{', '.join(map(file_literal, paths))}], union_by_name = true, hive_partitioning = false)"
    return f"{empty} UNION ALL BY NAME FROM {files}" if paths else empty


def typed(table: str, query: str) -> str:
    """The query's rows with the table's columns and types."""
    columns = ", ".join(f"{name}::{kind} AS {name}" for name, kind in SCHEMAS[table].items())
    return f"SELECT $day AS day, {columns} FROM ({query})"


_bytes = TypeAdapter(ByteSize).validate_python


class TableEngine(Protocol):
    """What it takes to build a table. Queries are in DuckDB's dialect."""

    @property
    def local(self) -> "Engine":
        """DuckDB in this process, with the same views."""

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None: ...

    def register(self, view: str, rows: pa.Table) -> None: ...

    def arrow(self, query: str, **values: Any) -> pa.Table: ...

    def rows(self, query: str, **values: Any) -> list[Any]: ...

    def copy(self, query: str, table: str, path: Path, /, **values: Any) -> list[Path]:
        """Write the rows, in order, as Parquet files beside `path` whose names begin with its stem."""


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

    def arrow(self, query: str, **values: Any) -> pa.Table:
        return self.run(query, **values).to_arrow_table()

    def register(self, view: str, rows: pa.Table) -> None:
        self.connection.register(view, rows)

    @property
    def local(self) -> "Engine":
        return self

    @property
    def memory_bytes(self) -> int:
        return _bytes(self.row("SELECT current_setting('memory_limit')")[0])

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None:
        self.connection.execute(f"CREATE OR REPLACE VIEW {view} AS {source(table, paths)}")

    def copy(self, query: str, table: str, path: Path, /, **values: Any) -> list[Path]:
        options = f"FORMAT parquet, ROW_GROUP_SIZE {row_group_rows(table)}"
        self.run(f"COPY ({typed(table, query)}) TO {literal(path)} ({options})", **values)
        return [path]


@contextmanager
def connect(settings: Settings, memory_share: float = 1) -> Iterator[Engine]:
    with scratch_folder(settings) as scratch:
        config: dict[str, Any] = {"temp_directory": str(scratch), "autoinstall_known_extensions": False}
        memory = _bytes(settings.memory) if settings.memory else 0.8 * resources.memory_bytes()
        config |= {"memory_limit": f"{memory * memory_share:.0f}B", "threads": resources.cores()}
        with duckdb.connect(config=config) as connection:
            connection.execute(f"SET TimeZone = {literal(settings.timezone.key)}; SET enable_progress_bar = false")
            try:
                yield Engine(connection, scratch)
            except duckdb.OutOfMemoryException as error:
                cause = str(error).splitlines()[0]
                raise CoclickError(f"{cause}. Raise the `memory` setting, or use a larger machine.") from None


@contextmanager
def connect_for_tables(settings: Settings) -> Iterator[TableEngine]:
    """The engine that the settings name."""
    with connect(settings) as local:
        if settings.engine == "duckdb":
            yield local
            return
        from coclick.spark.engine import connect_spark

        with connect_spark(settings, local) as engine:
            yield engine
