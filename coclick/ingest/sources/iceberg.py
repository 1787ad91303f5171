"""Iceberg tables, in a folder or in a catalog."""

import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from coclick.ingest.files import TablePart
from coclick.ingest.sources.fetching import part_name, reading, write_batches
from coclick.utils.digest import digest
from coclick.utils.imports import import_extra

# So that a bucket is reached with the same endpoint and credentials as its other files. Arrow's S3 client ignores them.
THROUGH_FSSPEC = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}


def catalog_parts(catalog: str, name: str, log: str, cache_dir: Path) -> list[TablePart]:
    """PyIceberg has the catalog's address and credentials in its own configuration."""
    with reading(f"the Iceberg table {name} of the catalog {catalog}"):
        table = import_extra("pyiceberg.catalog").load_catalog(catalog).load_table(name)
        return _parts(table, PurePosixPath(name), log, cache_dir)


def folder_parts(
    location: str, versions: list[str], folder: PurePosixPath, log: str, cache_dir: Path
) -> list[TablePart]:
    """`versions` are the files in its metadata folder. Without a hint, the one with the highest number is current."""
    with reading(f"the Iceberg table {location}"):
        if "version-hint.text" not in versions:
            location += "/metadata/" + max(versions, key=lambda name: int(re.findall(r"\d+", name)[0]))
        table = import_extra("pyiceberg.table").StaticTable.from_metadata(location, THROUGH_FSSPEC)
        return _parts(table, folder, log, cache_dir)


def _parts(table: Any, folder: PurePosixPath, log: str, cache_dir: Path) -> list[TablePart]:
    from pyiceberg.io.pyarrow import ArrowScan

    scan, schema = table.scan(), table.schema()
    reader = ArrowScan(table.metadata, table.io, schema, scan.row_filter)
    parts = [
        TablePart(
            log, part_name(folder, table.location(), task.file.file_path), cache_dir,
            task.file.file_size_in_bytes, table.metadata.last_updated_ms * 10**6,
            location=task.file.file_path, version=digest(sorted(file.file_path for file in task.delete_files)),
            source_table=str(folder), fetch=partial(_fetch, reader, schema, task),
        )
        for task in scan.plan_files()
    ]  # fmt: skip
    return sorted(parts, key=lambda part: part.name)


def _fetch(reader: Any, schema: Any, task: Any, target: Path) -> None:
    with reading(f"{task.file.file_path} of an Iceberg table"):
        write_batches(target, schema.as_arrow(), reader.to_record_batches([task]))
