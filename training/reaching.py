"""The part of a day's items that some samples reach, read a row group at a time so that the rest is never held."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coclick.training.columns import Column, whole
from coclick.training.samples import Chunk


def ids_in(chunks: Sequence[Chunk], columns: list[str]) -> pa.Array:
    """The distinct ids in these columns of lists."""
    return _distinct(column for chunk in chunks for column in chunk.read(columns).select(columns).columns)


def reached_ids(paths: list[Path], named: pa.Array, clicked: pa.Array, depth: int, neighbors: int) -> pa.Array:
    """The ids named, and those within `depth` hops of the ones clicked."""
    reached = clicked
    for _ in range(depth):
        lists = (pc.list_slice(rows["neighbors"], 0, neighbors) for rows in rows_of(paths, reached, ["neighbors"]))
        reached = _distinct([reached, _distinct(lists)])
    return _distinct([named, reached])


def rows_of(paths: list[Path], ids: pa.Array, columns: list[str]) -> Iterator[pa.Table]:
    """Their rows, in order. The first table is empty, so that there always is one."""
    yield pq.read_schema(paths[0]).empty_table().select(columns)
    for path in paths:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                held = whole(file.read_row_group(group, ["item_id"])["item_id"])
                # The row group is hashed and not the ids, which may be many more.
                if len(places := pc.index_in(ids, held).drop_null().sort()):
                    yield file.read_row_group(group, columns).take(places)


def _distinct(columns: Iterable[Column]) -> pa.Array:
    found = [pa.array([], pa.string())]
    for column in map(whole, columns):
        while pa.types.is_list(column.type):
            column = column.flatten()
        found.append(column.unique().cast(pa.string()))
    return pa.concat_arrays(found).unique()
