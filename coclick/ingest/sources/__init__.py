"""Finding what a log is read from. Tables are listed as parts that are fetched like files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from coclick.errors import CoclickError
from coclick.ingest.files import LogFile, TablePart
from coclick.ingest.log_settings import patterns_of, section_of, settings_of
from coclick.ingest.sources.database import database_parts
from coclick.ingest.sources.folders import files_under
from coclick.ingest.sources.iceberg import catalog_parts
from coclick.spec.schemas import ATTRIBUTE_LOGS
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery
from coclick.utils.digest import digest


def find_files(lake: Lake, log: str, cache_dir: Path, read: Sequence[Delivery] | None = None) -> list[LogFile]:
    """A log's files. Remote ones are fetched into `cache_dir` when opened.

    Given the records of what was `read` before, a database's changed days are fetched at once, in one transaction.
    """
    settings = lake.settings
    own, shared = settings_of(settings, log), settings.logs
    database = own.database or (None if own.catalog else shared.database)
    files: list[LogFile]
    if not own.is_table:
        files = files_under(settings.logs_path, patterns_of(settings, log), log, cache_dir)
    elif database:
        files = [*database_parts(lake, log, database, cache_dir, read)]
    elif own.table and (catalog := own.catalog or shared.catalog):
        files = [*catalog_parts(catalog, own.table, log, cache_dir)]
    else:
        raise CoclickError(f"{section_of(log)} names a table, but no database. Set logs.database to its URL.")
    return _as_one_snapshot(files) if log in ATTRIBUTE_LOGS else files


def _as_one_snapshot(files: list[LogFile]) -> list[LogFile]:
    """When any part of a table of attributes changes or goes, they are all read again."""
    parts = [file for file in files if isinstance(file, TablePart)]
    if len(parts) < 2:
        return files
    version = digest([(part.name, part.version) for part in parts])
    return [replace(file, version=version) if isinstance(file, TablePart) else file for file in files]
