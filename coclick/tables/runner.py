"""Running a table's query for one day."""

import math
import re
from datetime import date, datetime

import duckdb

from coclick.engines.configured import connect_for_tables
from coclick.engines.duckdb import Engine, connect
from coclick.engines.slices import slice_query, unsliced
from coclick.engines.sql import scan_query, typed_query
from coclick.errors import CoclickError
from coclick.ingest.parsing.times import define_parsers
from coclick.spec.queries import literal
from coclick.spec.tables import Table
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.tables.inputs import Inputs, inputs_of, with_history

# Larger slices are no faster.
SLICE_BYTES = 700_000_000
MAX_SLICES = 4096
SQL_TYPES = {str: "VARCHAR", int: "INTEGER", float: "DOUBLE", date: "DATE", datetime: "TIMESTAMPTZ"}


def write_table(lake: Lake, table: Table, day: date, inputs: Inputs) -> Partition:
    """The day's partition, not yet committed."""
    if table.is_local:
        return _write_locally(lake, table, day, inputs)
    query, values = table.query, table.query_values(lake.settings, day)
    with connect_for_tables(lake.settings) as engine:
        for name, partitions in inputs.items():
            engine.expose(name, name, lake.paths(partitions))
        if not (table.slicing and isinstance(engine, Engine)):
            return lake.write(engine, table.name, day, unsliced(query), **values)
        engine.run("SET parquet_metadata_cache = true")  # each slice opens the same files
        rows = sum(partition.rows for partition in inputs[table.slicing.table])
        count = math.ceil(rows * table.slicing.row_bytes / min(SLICE_BYTES, engine.memory_bytes / 2)) or 1
        while True:
            try:
                slices = slice_query(engine, query, table.slicing, count, **values)
                return lake.write(engine, table.name, day, *slices, **values)
            except duckdb.OutOfMemoryException:
                count *= 4
                if count > min(rows, MAX_SLICES):
                    raise


def _write_locally(lake: Lake, table: Table, day: date, inputs: Inputs) -> Partition:
    with connect(lake.settings) as engine:
        define_parsers(engine, lake.settings)
        for name, partitions in with_history(lake, table, day, inputs).items():
            engine.expose(name, name, lake.paths(partitions))
        try:
            partition = lake.write(engine, table.name, day, table.query, **table.query_values(lake.settings, day))
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            if not table.file:
                raise
            cause = str(error).splitlines()[0].rstrip(".")
            raise CoclickError(f"{table.file} fails on {day}: {cause}. Fix it, and run again.") from None
        engine.expose("built", table.name, lake.paths([partition]))
        for message, check in table.checks.items():
            for (value,) in engine.rows(f"{check} LIMIT 1"):
                lake.discard([partition])
                raise CoclickError(f"{message.replace('{}', f'{value:,}')}, on {day}. Fix it, and run again.")
    return partition


def standalone_query(lake: Lake, table: Table, day: date, **overrides: str) -> str:
    """The day's rows as a query that needs no views or parameters. `overrides` replaces inputs with queries."""
    inputs = inputs_of(lake, table, day).items()
    sources = {
        name: overrides.get(name) or scan_query(lake.catalog.schema(name), lake.paths(partitions))
        for name, partitions in inputs
    }
    constants = {
        name: f"{literal(str(value))}::{SQL_TYPES[type(value)]}"
        for name, value in table.query_values(lake.settings, day).items()
    }
    query = re.sub(
        r"\$(\w+)", lambda name: constants.get(name[1], name[0]), typed_query(table.gives, unsliced(table.query))
    )
    return f"WITH {', '.join(f'{name} AS NOT MATERIALIZED ({text})' for name, text in sources.items())} {query}"
