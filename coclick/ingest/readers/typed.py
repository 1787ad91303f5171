"""Formats whose columns have types: Parquet, ORC and Arrow. They have no lines, so a record's line is its ordinal."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from coclick.engines.duckdb import Engine
from coclick.engines.sql import file_literal
from coclick.ingest.files import LogFile
from coclick.ingest.readers.base import KEPT_CHARACTERS, Reader, Rejected
from coclick.ingest.readers.nesting import Field, fields
from coclick.spec.queries import identifier


def open_parquet(engine: Engine, file: LogFile) -> Typed:
    return Typed(engine, file, file.path, f"read_parquet({file_literal(file.path)}, hive_partitioning = false)")


def open_with_arrow(file_format: str, engine: Engine, file: LogFile) -> Typed:
    import pyarrow.dataset  # it imports pandas

    rows = pyarrow.dataset.dataset(file.path, format=file_format)
    engine.connection.register("arrow_rows", pa.RecordBatchReader.from_batches(rows.schema, rows.to_batches()))
    engine.run("CREATE OR REPLACE TEMP TABLE typed_rows AS FROM arrow_rows")
    return Typed(engine, file, file.path, "typed_rows")


class Typed(Reader):
    def __init__(self, engine: Engine, file: LogFile, path: Path, source: str) -> None:
        super().__init__(engine, file, path)
        self.source, relation = source, engine.connection.sql(f"FROM {source}")
        self.types: dict[str, Any] = dict(zip(relation.columns, relation.types, strict=True))
        self.fields = list(fields({name: _structure(dtype) for name, dtype in self.types.items()}))
        self.header = [field.name for field in self.fields]

    def table(self) -> str:
        return f"FROM {self.source}"

    def cells(self, indexes: Collection[int]) -> str:
        return f"SELECT {', '.join(f'{self._text(self.fields[n])} AS c{n}' for n in indexes)} FROM {self.source}"

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        if reasons:
            query = f"""
                SELECT ordinal, left(to_json(cells), {KEPT_CHARACTERS})
                FROM (SELECT row_number() OVER () AS ordinal, cells FROM {self.source} AS cells)
                WHERE ordinal IN (SELECT unnest($ordinals))"""
            for ordinal, record in self.engine.rows(query, ordinals=list(reasons)):
                yield Rejected(ordinal, ordinal, reasons[ordinal], record)

    def _text(self, field: Field) -> str:
        cell, dtype = identifier(field.keys[0]), self.types[field.keys[0]]
        for key in field.keys[1:]:
            cell, dtype = f"({cell}).{identifier(key)}", dict(dtype.children)[key]
        match dtype.id:
            case "list" if field.inner:
                return f"to_json([each.{'.'.join(map(identifier, field.inner))} FOR each IN {cell}])::VARCHAR"
            case "list" | "array":
                return f"to_json({cell})::VARCHAR"
            case "timestamp with time zone":
                return f"make_timestamp(epoch_us({cell}))::VARCHAR || 'Z'"
            case "double" | "float":
                return f"CASE WHEN NOT isnan({cell}) THEN regexp_replace({cell}::VARCHAR, '\\.0$', '') END"
            case "decimal":
                return f"regexp_replace({cell}::VARCHAR, '\\.0+$', '')"
            case "varchar" if str(dtype) == "JSON":
                return f"json_id({cell})"
            case "blob":
                return f"coalesce(try(decode({cell})), {cell}::VARCHAR)"
        return f"{cell}::VARCHAR"


def _structure(dtype: Any) -> object:
    """A type in the form of json_structure()."""
    if dtype.id == "struct":
        return {name: _structure(child) for name, child in dtype.children}
    return [_structure(dtype.child)] if dtype.id == "list" else dtype.id
