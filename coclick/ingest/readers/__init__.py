"""Readers for delimited text, JSON and Parquet. Each gives DuckDB a file's cells as text, so that ids keep their
exact spelling and one parser serves every format."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager

import duckdb

from coclick.engines.duckdb import Engine
from coclick.ingest.columns import Columns
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import section_of, settings_of
from coclick.ingest.readers.base import Reader, Rejected
from coclick.ingest.readers.delimited import Delimited
from coclick.ingest.readers.json_objects import JsonArray, JsonLines
from coclick.ingest.readers.parquet import Parquet
from coclick.ingest.readers.text import first_block, plain_text
from coclick.settings import Settings

__all__ = ["Reader", "Rejected", "open_file", "read", "reporting_errors"]


@contextmanager
def read(engine: Engine, file: LogFile, settings: Settings) -> Iterator[Reader]:
    """Open a file that has its log's columns, or none at all."""
    columns = Columns(settings, file.log)
    encoding = settings_of(settings, file.log).encoding or settings.logs.encoding
    with reporting_errors(file, encoding):
        reader = open_file(engine, file, encoding, columns.find)
        if reader.header:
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
    except (OSError, csv.Error, duckdb.InvalidInputException, duckdb.IOException) as error:
        raise file.unreadable(str(error).splitlines()[0].rstrip(". ")) from None


def open_file(engine: Engine, file: LogFile, encoding: str, known: Callable[[Sequence[str]], Sized]) -> Reader:
    """The reader for a file's content. `known` gives the columns that it recognises in a possible header."""
    head = first_block(file)
    if head.startswith(b"PAR1"):
        return Parquet(engine, file, file.path)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise file.unreadable("it is a workbook or a zip archive", "Save it as CSV, or unpack it")
    path = plain_text(file, encoding, engine.scratch)
    with path.open(encoding="utf-8") as text:
        beginning = text.read(4096)
    if opener := re.match(r"(?:(?:#|//|```).*\n|\s)*(\{|\[\s*[{\]])", beginning):
        return (JsonLines if opener[1] == "{" else JsonArray)(engine, file, path)
    return Delimited(engine, file, path, known)
