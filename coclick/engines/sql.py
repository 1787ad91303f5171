"""Writing values, names and file scans into SQL."""

import glob
from collections.abc import Sequence
from pathlib import Path

from coclick.spec.schemas import SCHEMAS


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `*` and `[` in it as a pattern."""
    return literal(glob.escape(str(path)))


def scan_query(table: str, paths: Sequence[Path]) -> str:
    """A scan of zero or more of a table's files. It has every column, even those added after a file was written."""
    columns = {"day": "DATE", **SCHEMAS[table]}
    empty = f"SELECT {', '.join(f'NULL::{sql_type} AS {name}' for name, sql_type in columns.items())} WHERE false"
    files = f"read_parquet([{', '.join(map(file_literal, paths))}], union_by_name = true, hive_partitioning = false)"
    return f"{empty} UNION ALL BY NAME FROM {files}" if paths else empty


def typed_query(table: str, query: str) -> str:
    """The query's rows with the table's columns and types."""
    columns = ", ".join(f"{name}::{sql_type} AS {name}" for name, sql_type in SCHEMAS[table].items())
    return f"SELECT $day AS day, {columns} FROM ({query})"
