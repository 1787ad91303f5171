"""Refusing a declared column that the logs do not have, or whose cells are not of its type."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.ingest.columns import normalize_name
from coclick.ingest.declared import FLAG, DeclaredColumn, Reading, declared_columns
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.files import LogFile
from coclick.ingest.readers import read
from coclick.settings import SETTINGS_FILE, Settings
from coclick.spec.catalog import catalog_of
from coclick.spec.schemas import EVENT_LOGS
from coclick.utils.progress import log, pluralize

# By a column's key: the last file of this run in which none of its cells could be parsed, and one of those cells.
type Unparsed = dict[str, tuple[LogFile, str]]


def note_unparsed(file: LogFile, column: DeclaredColumn, reading: Reading | None, unparsed: Unparsed) -> None:
    if reading and reading.example:
        if not reading.parsed:
            unparsed[column.key] = file, reading.example
        cells = f"{column.origin} is not {_expected(column)} in {pluralize(reading.unparsed, 'cell')}"
        log.warning("%s: %s, such as %r. They count as missing.", file.name, cells, reading.example[:50])


def require_declared_columns(
    settings: Settings, deliveries: Deliveries, files: Mapping[str, Sequence[LogFile]], unparsed: Unparsed
) -> None:
    catalog, logs_by_column = catalog_of(settings), defaultdict(list)
    for name in files:
        for column in declared_columns(catalog, name):
            logs_by_column[column].append(name)
    for column, logs in logs_by_column.items():
        records = [record for name in logs for record in deliveries.of(name)]
        counts = [count for record in records if (count := record.declared.get(column.key)) is not None]
        # Where every file was removed once it was read, the next one decides.
        if not counts and (not records or any(files[name] for name in logs)):
            raise _absent(settings, column, {name: files[name] for name in logs})
        if not any(counts) and column.key in unparsed:
            file, example = unparsed[column.key]
            listed = " Beside item_ids, it must list a value for each item."
            raise CoclickError(
                f"Bad setting {column.setting}: no cell of {column.origin} is {_expected(column)}; {file.address} has "
                f"{example[:50]!r}.{listed if column.is_per_item and file.log in EVENT_LOGS[1:] else ''} "
                f"Fix {SETTINGS_FILE}; nothing was stored."
            )


def _expected(column: DeclaredColumn) -> str:
    nouns = {
        FLAG: "yes or no",
        "numeric": "a number",
        "vector": "a list of numbers",
        "date": "a date such as 2026-02-13",
    }
    return nouns.get(column.type, f"valid as {column.type}")


def _absent(settings: Settings, column: DeclaredColumn, files: Mapping[str, Sequence[LogFile]]) -> CoclickError:
    headers = {}
    with connect(settings) as engine:
        for log_files in files.values():
            for file in reversed(log_files):
                with read(engine, file, settings) as reader:
                    if reader.header:
                        headers[file.name] = reader.header
                        break
    names = {normalize_name(name): name for header in headers.values() for name in header}
    close = difflib.get_close_matches(normalize_name(column.origin), names, n=1)
    hint = f" (did you mean {names[close[0]]}?)" if close else ""
    found = "; ".join(f"{name} has {', '.join(header)[:500]!r}" for name, header in headers.items())
    return CoclickError(
        f"Bad setting {column.setting}: no file of {' or '.join(files)} has a column {column.origin}{hint}. "
        f"{found or 'There are no such files'}. Fix {SETTINGS_FILE}, or deliver a file that has it; nothing was stored."
    )
