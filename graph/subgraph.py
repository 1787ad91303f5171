"""The part of a day's items that some samples reach, read a row group at a time so that the rest is never held."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coclick.utils.arrow import Column, as_array


def subgraph_ids(paths: list[Path], named: pa.Array, clicked: pa.Array, depth: int, neighbors: int) -> pa.Array:
    """The ids named, and those within `depth` hops of the ones clicked."""
    reached = clicked
    for _ in range(depth):
        lists = (
            pc.list_slice(rows["neighbors"], 0, neighbors) for rows in read_item_rows(paths, reached, ["neighbors"])
        )
        reached = distinct_ids([reached, distinct_ids(lists)])
    return distinct_ids([named, reached])


def read_item_rows(paths: list[Path], ids: pa.Array, columns: list[str]) -> Iterator[pa.Table]:
    """Their rows, in order. The first table is empty, so that there always is one."""
    yield pq.read_schema(paths[0]).empty_table().select(columns)
    for path in paths:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                held = as_array(file.read_row_group(group, ["item_id"])["item_id"])
                # The row group is hashed and not the ids, which may be many more.
                if len(places := pc.index_in(ids, held).drop_null().sort()):
                    yield file.read_row_group(group, columns).take(places)


def distinct_ids(columns: Iterable[Column]) -> pa.Array:
    """Of columns of ids, or of lists of them at any depth."""
    found = [pa.array([], pa.string())]
    for column in map(as_array, columns):
        while pa.types.is_list(column.type):
            column = column.flatten()
        found.append(column.unique().cast(pa.string()))
    return pa.concat_arrays(found).unique()
