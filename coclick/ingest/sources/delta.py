"""Delta Lake tables. The library reads the log; it cannot scan a single data file, so Arrow does that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from coclick.ingest.files import TablePart
from coclick.ingest.sources.fetching import part_name, reading, write_batches
from coclick.utils.digest import digest
from coclick.utils.imports import import_extra
from coclick.utils.object_storage import download

PHYSICAL_NAME = b"delta.columnMapping.physicalName"


@dataclass(frozen=True, eq=False)
class Snapshot:
    location: str
    version: int
    schema: pa.Schema


def delta_parts(location: str, folder: PurePosixPath, log: str, cache_dir: Path) -> list[TablePart]:
    with reading(f"the Delta table {location}"):
        table = _open(location)
        snapshot = Snapshot(location, table.version(), pa.schema(table.schema().to_arrow()))
        actions = pa.table(table.get_add_actions())
    parts = []
    for action in actions.drop_columns(list({"min", "max", "null_count"} & {*actions.column_names})).to_pylist():
        path, size, deleted = unquote(action["path"]), action["size_bytes"], action.get("deletion_vector")
        file = path if "://" in path else f"{location}/{path}"
        part = TablePart(
            log, part_name(folder, location, file), cache_dir, size, action["modification_time"] * 10**6,
            location=file, version=digest(size, deleted), source_table=str(folder),
            fetch=partial(_fetch, snapshot, file, action.get("partition") or {}, bool(deleted)),
        )  # fmt: skip
        parts.append(part)
    return parts


def _open(location: str, version: int | None = None) -> Any:
    # The library refuses an http:// endpoint, even one that the user has set.
    return import_extra("deltalake").DeltaTable(location, version, storage_options={"allow_http": "true"})


def _fetch(snapshot: Snapshot, file: str, partition: dict[str, Any], has_deletions: bool, target: Path) -> None:
    source = Path(file.removeprefix("file://"))
    if "://" in file.removeprefix("file://"):
        download(file, source := target.with_suffix(".download"))
    with reading(f"{file} of the Delta table {snapshot.location}"):
        kept = _deletion_vectors(snapshot)[file.rpartition("/")[2]] if has_deletions else []
        write_batches(target, snapshot.schema, _rows(source, snapshot.schema, partition, pa.array(kept, pa.bool_())))


def _rows(path: Path, schema: pa.Schema, partition: dict[str, Any], kept: pa.Array) -> Iterator[pa.RecordBatch]:
    """`kept` says which rows are not deleted, and may end before the file does."""
    import pyarrow.dataset  # it imports pandas

    stored, offset = pa.schema([_physical(field) for field in schema]), 0
    for batch in pyarrow.dataset.dataset(path, stored).to_batches():
        columns = [
            pa.repeat(pa.scalar(partition[field.name], field.type), len(batch))
            if field.name in partition
            else column.view(field.type)
            for field, column in zip(schema, batch.columns, strict=True)
        ]
        mask = kept[offset : (offset := offset + len(batch))]
        mask = pa.concat_arrays([mask, pa.repeat(True, len(batch) - len(mask))])
        yield pa.record_batch(columns, schema=schema).filter(mask)


def _physical(field: pa.Field) -> pa.Field:
    """The field as data files name it, which differs in a table with column mapping."""
    dtype = field.type
    if pa.types.is_struct(dtype):
        dtype = pa.struct([_physical(child) for child in dtype])
    elif pa.types.is_map(dtype):
        dtype = pa.map_(dtype.key_field, _physical(dtype.item_field))
    elif pa.types.is_list(dtype):
        dtype = pa.list_(_physical(dtype.value_field))
    return pa.field((field.metadata or {}).get(PHYSICAL_NAME, field.name), dtype)


@lru_cache(maxsize=1)
def _deletion_vectors(snapshot: Snapshot) -> dict[str, pa.Array]:
    vectors = pa.table(_open(snapshot.location, snapshot.version).deletion_vectors())
    names = [unquote(path).rpartition("/")[2] for path in vectors["filepath"].to_pylist()]
    return {name: rows.values for name, rows in zip(names, vectors["selection_vector"], strict=True)}
