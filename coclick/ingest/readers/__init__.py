"""A reader for each format. Each gives DuckDB a file's cells as text, so that ids keep their exact spelling and one
parser serves every format."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from coclick.engines.duckdb import Engine
from coclick.ingest.columns import Columns
from coclick.ingest.files import LogFile, TablePart
from coclick.ingest.log_settings import section_of, settings_of
from coclick.ingest.readers.base import Reader, Rejected
from coclick.ingest.readers.delimited import DEFAULTS, Delimited, Known
from coclick.ingest.readers.folder_columns import with_folder_columns
from coclick.ingest.readers.json_objects import JsonArray, JsonLines, open_objects, write_json_lines
from coclick.ingest.readers.queried import Queried
from coclick.ingest.readers.text import first_block, plain_text
from coclick.ingest.readers.typed import open_parquet, open_with_arrow
from coclick.settings import Settings
from coclick.settings.logs import Log
from coclick.utils.imports import import_extra

__all__ = ["Reader", "Rejected", "open_file", "read", "reporting_errors"]

# Formats that cannot be read, by their first bytes: what a file is, and what to do.
REFUSED = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": ("a workbook or a zip archive", "Save it as CSV, or unpack it"),
    rb".{257}ustar[ \0]": ("a tar archive", "Unpack it"),
    rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\xff\x06\0\0sNaPpY": ("compressed with xz, 7z, RAR or Snappy", "Use gzip or zstd"),
    rb"SQLite format 3\0": ("a SQLite database", "Name it as logs.database, and give each log its `table`"),
    rb"\x80[\x04\x05]\x95": ("a Python pickle", "Save it as Parquet"),
}


@contextmanager
def read(engine: Engine, file: LogFile, settings: Settings) -> Iterator[Reader]:
    """Open a file that has its log's columns, or none at all."""
    columns, own = Columns(settings, file.log), settings_of(settings, file.log)
    encoding = own.encoding or settings.logs.encoding

    def known(header: Sequence[str]) -> set[int]:
        in_query = {
            index for index, name in enumerate(header) if len(name) > 1 and name.lower() in (own.query or "").lower()
        }
        return in_query | {*columns.find(header).values()}

    with reporting_errors(file, encoding):
        reader = with_folder_columns(open_file(engine, file, encoding, known, own))
        if reader.header:
            reader = Queried(reader, own.query) if own.query else reader
            columns.require(file, reader.header)
        yield reader


@contextmanager
def reporting_errors(file: LogFile, encoding: str = "utf-8") -> Iterator[None]:
    """Turn any read error in this block into a CoclickError that names the file."""
    try:
        yield
    except UnicodeError:
        remedy = f"Set logs.encoding, or {section_of(file.log)}.encoding for this log alone, or save it as UTF-8"
        raise file.unreadable(f"it is not {encoding} text", remedy) from None
    except (OSError, csv.Error, pa.ArrowException, duckdb.InvalidInputException, duckdb.IOException) as error:
        raise file.unreadable(str(error).splitlines()[0].rstrip(". ")) from None


def open_file(engine: Engine, file: LogFile, encoding: str, known: Known, settings: Log = DEFAULTS) -> Reader:
    """The reader for a file's content."""
    head = first_block(file)
    if head.startswith(b"PAR1"):
        return open_parquet(engine, file)
    if head.startswith((b"ORC", b"ARROW1")) and b"\0" in head:
        return open_with_arrow("orc" if head.startswith(b"ORC") else "ipc", engine, file)
    if head.startswith(b"Obj\x01"):
        return _open_avro(engine, file)
    for magic, (kind, remedy) in REFUSED.items():
        if re.match(magic, head, re.DOTALL):
            raise file.unreadable(f"it is {kind}", remedy)
    path = plain_text(file, "utf-8" if isinstance(file, TablePart) else encoding, engine.scratch)
    with path.open(encoding="utf-8") as text:
        beginning = text.read(4096)
    if opener := re.match(r"(?:(?:#|//|```).*\n|\s)*(\{|\[\s*[{\]])", beginning):
        return open_objects(engine, file, path) if opener[1] == "{" else JsonArray(engine, file, path)
    return Delimited(engine, file, path, known, settings)


def _open_avro(engine: Engine, file: LogFile) -> Reader:
    fastavro, path = import_extra("fastavro"), engine.scratch / "avro"
    with file.path.open("rb") as stream:
        try:
            write_json_lines(path, fastavro.reader(stream))
        except OSError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise file.unreadable(f"it is not valid Avro ({error})") from None
    return JsonLines(engine, file, path)
