"""Writing values, names and file scans into SQL."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

from coclick.spec.queries import literal


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `*` and `[` in it as a pattern."""
    return literal(glob.escape(str(path)))


def scan_query(schema: Mapping[str, str], paths: Sequence[Path]) -> str:
    """A scan of zero or more of a table's files. It has every column, even those added after a file was written."""
    columns = {"day": "DATE", **schema}
    empty = f"SELECT {', '.join(f'NULL::{sql_type} AS {name}' for name, sql_type in columns.items())} WHERE false"
    files = f"read_parquet([{', '.join(map(file_literal, paths))}], union_by_name = true, hive_partitioning = false)"
    return f"{empty} UNION ALL BY NAME FROM {files}" if paths else empty


def typed_query(schema: Mapping[str, str], query: str) -> str:
    """The query's rows with the table's columns and types."""
    columns = ", ".join(f"{name}::{sql_type} AS {name}" for name, sql_type in schema.items())
    return f"SELECT $day AS day, {columns} FROM ({query})"
