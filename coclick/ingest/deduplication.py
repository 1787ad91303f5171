"""Writing a day of an event log without its duplicates."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa

from coclick.engines.duckdb import Engine
from coclick.ingest.declared import DeclaredColumn, declared_columns
from coclick.ingest.log_settings import kind_of
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Partition

# Rows that sql/ingest/LOG.sql would merge share these columns.
KEYS = {
    "clicks": ("request_id", "user_id", "event_time", "item_id"),
    "outcomes": ("request_id", "user_id", "event_time", "item_id"),
    "page_views": ("request_id", "item_id"),
    "candidates": ("request_id", "item_id"),
}
# How many hashes are sorted at a time, outside DuckDB's memory limit.
HASHES_PER_PASS = 16_000_000


def key_hash(log: str) -> str:
    """It finds the rows that may be duplicates. Rows that merely collide are not merged."""
    return f"hash({', '.join(KEYS[kind_of(log)])})"


def join_declared(table: str, rows: str, log: str, columns: Sequence[DeclaredColumn]) -> str:
    """A join that gives each row of `table` the merged columns of its duplicates in `rows`, as `declared`."""
    keys = KEYS[kind_of(log)]
    values = ", ".join(f"{column.merged(column.name)} AS {column.name}" for column in columns)
    matches = " AND ".join(f"{table}.{key} IS NOT DISTINCT FROM declared.{key}" for key in keys)
    return f"LEFT JOIN (SELECT {', '.join(keys)}, {values} FROM {rows} GROUP BY ALL) AS declared ON {matches}"


def merge_day(engine: Engine, lake: Lake, log: str, day: date, rows: int) -> tuple[Partition, dict[int, int]]:
    """Write the `rows` rows of the view `delivered`, and count duplicates by delivery. Stored rows are delivery 0.

    Merging is slow and duplicates are few, so only rows whose `key` is repeated go through it.
    """
    engine.register("repeated", pa.table({"key": _repeated_keys(engine, rows)}))
    engine.run("CREATE OR REPLACE TEMP TABLE repeats AS FROM delivered SEMI JOIN repeated USING (key)")
    merged = query_text(f"ingest/{kind_of(log)}")
    if declared := declared_columns(lake.catalog, log):
        names = ", ".join(f"declared.{column.name}" for column in declared)
        merged = f"SELECT kept.*, {names} FROM ({merged}) AS kept {join_declared('kept', 'repeats', log, declared)}"
    engine.run(f"CREATE OR REPLACE TEMP TABLE merged AS {merged}")
    duplicates = engine.rows("""
        SELECT delivery, sum(rows)
        FROM (SELECT delivery, 1 AS rows FROM repeats UNION ALL SELECT delivery, -1 FROM merged)
        WHERE delivery > 0 GROUP BY delivery""")
    query = "FROM delivered ANTI JOIN repeated USING (key) UNION ALL BY NAME FROM merged"
    engine.run("SET preserve_insertion_order = false")
    partition = lake.write(engine, log, day, query)
    engine.run("RESET preserve_insertion_order")
    return partition, dict(duplicates)


def _repeated_keys(engine: Engine, rows: int) -> np.ndarray:
    slices, repeats = rows // HASHES_PER_PASS + 1, []
    for number in range(slices):
        keys = engine.run(f"SELECT key FROM delivered WHERE key % {slices} = {number}").fetchnumpy()["key"]
        keys.sort()
        is_repeat = keys[1:] == keys[:-1]  # inside the index, this takes mypy half a minute
        repeats.append(keys[1:][is_repeat])
    return np.concatenate(repeats)
