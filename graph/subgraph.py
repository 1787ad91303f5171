"""The subgraph of a day's items that some samples reach, read one row group at a time to bound memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coclick.utils.arrow import Column, as_array


def subgraph_ids(paths: list[Path], included: pa.Array, centres: pa.Array, depth: int, neighbors: int) -> pa.Array:
    """The `included` ids, plus those within `depth` hops of the `centres`."""
    reached = centres
    for _ in range(depth):
        lists = (
            pc.list_slice(rows["neighbors"], 0, neighbors) for rows in read_item_rows(paths, reached, ["neighbors"])
        )
        reached = distinct_ids([reached, distinct_ids(lists)])
    return distinct_ids([included, reached])


def read_item_rows(paths: list[Path], ids: pa.Array, columns: list[str]) -> Iterator[pa.Table]:
    """The rows of these items, in file order. The first table is empty, so there is always at least one."""
    yield pq.read_schema(paths[0]).empty_table().select(columns)
    for path in paths:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                group_ids = as_array(file.read_row_group(group, ["item_id"])["item_id"])
                # Hash the row group rather than `ids`, which may be far larger.
                if len(rows := pc.index_in(ids, group_ids).drop_null().sort()):
                    yield file.read_row_group(group, columns).take(rows)


def distinct_ids(columns: Iterable[Column]) -> pa.Array:
    """The columns may hold ids, or lists of ids nested to any depth."""
    parts = [pa.array([], pa.string())]
    for column in map(as_array, columns):
        while pa.types.is_list(column.type):
            column = column.flatten()
        parts.append(column.unique().cast(pa.string()))
    return pa.concat_arrays(parts).unique()
