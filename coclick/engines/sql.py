"""Writing values, names and file scans into SQL."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

from coclick.spec.queries import literal
from coclick.utils.numbered_ids import IDS, is_numbered


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `*` and `[` in it as a pattern."""
    return literal(glob.escape(str(path)))


def scan_query(schema: Mapping[str, str], paths: Sequence[Path], numbered: Sequence[str] = ()) -> str:
    """A scan of zero or more of a table's files. It has every column, even those added after a file was written."""
    columns = {"day": "DATE", **schema}
    scans = [f"SELECT {', '.join(f'NULL::{sql_type} AS {name}' for name, sql_type in columns.items())} WHERE false"]
    with_numbers = [path for path in paths if numbered and is_numbered(path)]
    if plain := [path for path in paths if path not in with_numbers]:
        scans.append(f"FROM {_read_parquet(plain)}")
    texts = ", ".join(f"{_as_text(name, schema[name].count('[]'))} AS {name}" for name in numbered)
    for file in (_read_parquet([path]) for path in with_numbers):
        ids = f"(SELECT any_value({IDS}) AS ids FROM {file})"
        scans.append(f"SELECT stored.* EXCLUDE ({IDS}) REPLACE ({texts}) FROM {file} AS stored, {ids}")
    return " UNION ALL BY NAME ".join(scans)


def _read_parquet(paths: Sequence[Path]) -> str:
    return f"read_parquet([{', '.join(map(file_literal, paths))}], union_by_name = true, hive_partitioning = false)"


def _as_text(lists: str, depth: int) -> str:
    if depth == 1:
        return f"list_select(ids, [number + 1 FOR number IN {lists}])"
    return f"[{_as_text(f'list_{depth}', depth - 1)} FOR list_{depth} IN {lists}]"


def typed_query(schema: Mapping[str, str], query: str) -> str:
    """The query's rows with the table's columns and types."""
    columns = ", ".join(f"{name}::{sql_type} AS {name}" for name, sql_type in schema.items())
    return f"SELECT $day AS day, {columns} FROM ({query})"
