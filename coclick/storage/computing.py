"""Running a table's query for one day."""

import math
import re
from datetime import date, datetime

import duckdb

from coclick.storage.engine import Engine, connect_for_tables, literal, query_text, source, typed
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.slices import whole
from coclick.storage.tables import Inputs, Table

# Larger slices are no faster.
SLICE_BYTES = 700_000_000
MOST_SLICES = 4096
SQL_TYPES = {str: "VARCHAR", int: "INTEGER", float: "DOUBLE", date: "DATE", datetime: "TIMESTAMPTZ"}


def write_table(lake: Lake, table: Table, day: date, inputs: Inputs) -> Partition:
    """The day's partition, not yet committed."""
    query, values = query_text(table.name), table.values(lake.settings, day)
    with connect_for_tables(lake.settings) as engine:
        for name, partitions in inputs.items():
            engine.expose(name, name, lake.paths(partitions))
        if not (table.slicing and isinstance(engine, Engine)):
            return lake.write(engine, table.name, day, whole(query), **values)
        engine.run("SET parquet_metadata_cache = true")  # each slice opens the same files
        rows = sum(partition.rows for partition in inputs[table.slicing.table])
        count = math.ceil(rows * table.slicing.row_bytes / min(SLICE_BYTES, engine.memory_bytes / 2)) or 1
        while True:
            try:
                slices = table.slicing.slices(engine, query, count, **values)
                return lake.write(engine, table.name, day, *slices, **values)
            except duckdb.OutOfMemoryException:
                count *= 4
                if count > min(rows, MOST_SLICES):
                    raise


def query_of(lake: Lake, table: Table, day: date, **instead: str) -> str:
    """The day's rows as a query that needs no views or parameters. `instead` has queries to read for inputs."""
    inputs = table.inputs(lake, day).items()
    sources = {name: instead.get(name) or source(name, lake.paths(partitions)) for name, partitions in inputs}
    constants = {
        name: f"{literal(str(value))}::{SQL_TYPES[type(value)]}"
        for name, value in table.values(lake.settings, day).items()
    }
    query = re.sub(r"\$(\w+)", lambda name: constants[name[1]], typed(table.name, whole(query_text(table.name))))
    return f"WITH {', '.join(f'{name} AS NOT MATERIALIZED ({text})' for name, text in sources.items())} {query}"
