"""Parquet files whose lists of ids hold integers, which are smaller than text and several times faster to read.

A number is an index into the file's own list of ids. That list is in the column IDS, in one row of the last row group.
"""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coclick.utils.arrow import as_array

IDS = "numbered_ids"


def is_numbered(path: Path) -> bool:
    return IDS in pq.read_schema(path).names


def number_ids(source: Path, destination: Path, columns: Collection[str]) -> None:
    """Copy a file, a row group at a time, with numbers for the text in those of the columns that it has."""
    numbers: dict[str, int] = {}

    def to_numbers(texts: pa.Array) -> pa.Array:
        encoded = texts.dictionary_encode()
        found = (numbers.setdefault(text, len(numbers)) for text in encoded.dictionary.to_pylist())
        return pa.array(np.fromiter(found, np.int32)).take(encoded.indices)

    def numbered(rows: pa.Table, is_last: bool) -> pa.Table:
        rows = _replace_values(rows, columns, to_numbers)
        ids = pa.array([list(numbers)] if is_last else [], pa.list_(pa.string()))
        return rows.append_column(IDS, pa.concat_arrays([ids, pa.nulls(len(rows) - len(ids), ids.type)]))

    leaves = [leaf.path for leaf in pq.read_metadata(source).schema if leaf.path.split(".")[0] in columns]
    with pq.ParquetFile(source, read_dictionary=leaves) as file:
        groups = [number for number in range(file.num_row_groups) if file.metadata.row_group(number).num_rows]
        schema = numbered(file.schema_arrow.empty_table(), False).schema
        # Parquet's own dictionaries would repeat most ids in every row group.
        texts = [leaf.path for leaf in file.schema if leaf.physical_type == "BYTE_ARRAY" and leaf.path not in leaves]
        with pq.ParquetWriter(destination, schema, compression="zstd", use_dictionary=texts) as writer:
            for number in groups:
                writer.write_table(numbered(file.read_row_group(number), number == groups[-1]))


def read_ids(path: Path) -> pa.Array:
    with pq.ParquetFile(path) as file:
        return as_array(file.read_row_groups(range(file.num_row_groups)[-1:], [IDS])[IDS]).flatten()


def with_ids(rows: pa.Table, columns: Collection[str], ids: pa.Array) -> pa.Table:
    """The numbers as dictionary arrays, which behave as text and copy nothing."""
    return _replace_values(rows, columns, partial(pa.DictionaryArray.from_arrays, dictionary=ids, safe=False))


def _replace_values(rows: pa.Table, columns: Collection[str], change: Callable[[pa.Array], pa.Array]) -> pa.Table:
    def replaced(array: pa.Array) -> pa.Array:
        if not pa.types.is_list(array.type):
            return change(array)
        mask = array.is_null() if array.null_count else None
        return pa.ListArray.from_arrays(array.offsets, replaced(array.values), mask=mask)

    for index, name in enumerate(rows.column_names):
        if name in columns:
            rows = rows.set_column(index, name, replaced(as_array(rows[name])))
    return rows
