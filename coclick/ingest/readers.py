"""Readers for delimited text, JSON Lines and Parquet. Each gives DuckDB a file's cells as text, so that ids stay
as they are spelled and one parser serves every format."""

import csv
import io
import itertools
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from coclick.ingest.columns import Columns
from coclick.ingest.files import LogFile
from coclick.storage.engine import Engine, file_literal, identifier, literal

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 20
MAX_LINE_BYTES = 2_000_000
KEPT_CHARACTERS = 2000


@dataclass(frozen=True)
class Rejected:
    ordinal: int | None  # None for a record that could not be split into cells
    line: int
    reason: str
    record: str


class Reader(ABC):
    header: list[str]

    def __init__(self, engine: Engine, file: LogFile, path: Path) -> None:
        self.engine, self.file, self.path = engine, file, path

    @abstractmethod
    def cells(self) -> str:
        """A query for the records: `ordinal`, counted from 1, then the text columns c0, c1..."""

    @abstractmethod
    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        """Once cells() has been run: the malformed records, and those whose ordinals were given a reason."""


class Delimited(Reader):
    def __init__(self, engine: Engine, file: LogFile, path: Path, columns: Columns) -> None:
        super().__init__(engine, file, path)
        with path.open(encoding="utf-8-sig") as text:
            lines = [text.readline(MAX_LINE_BYTES // HEADER_WITHIN_LINES) for _ in range(HEADER_WITHIN_LINES)]
        # The header is the line that names most of the log's columns; a title may stand above it.
        readings = [
            (number, separator, next(csv.reader([line], delimiter=separator)))
            for number, line in enumerate(lines, 1)
            for separator in SEPARATORS
            if line.strip()
        ]
        self.header_line, self.separator, self.header = max(
            readings, key=lambda reading: (len(columns.find(reading[2])), len(reading[2])), default=(0, ",", [])
        )

    def cells(self) -> str:
        self.engine.run("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        names = [f"c{place}" for place in range(len(self.header))]
        return f"""
            SELECT ordinality AS ordinal, {", ".join(names)}
            FROM read_csv(
                {file_literal(self.path)}, auto_detect = false, header = false, skip = {self.header_line},
                delim = {literal(self.separator)}, quote = '"', escape = '"', compression = 'none',
                columns = {dict.fromkeys(names, "VARCHAR")}, max_line_size = {MAX_LINE_BYTES},
                hive_partitioning = false, store_rejects = true
            ) WITH ORDINALITY"""

    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        malformed = dict(self.engine.rows("SELECT line, lower(min(error_type)::VARCHAR) FROM reject_errors GROUP BY 1"))
        ordinal, wanted = 0, len(malformed) + len(reasons)
        # DuckDB numbers records, not lines, and only those that it rejects. A second pass finds the true lines.
        for number, line, record in self._records() if wanted else ():
            if number in malformed:
                wanted -= 1
                if "\n" in record and malformed[number] in ("unquoted value", "line size over maximum"):
                    raise self.file.unreadable(f"a quote that opens on line {line} is not closed where it should be")
                if record.strip(self.separator + ' "'):
                    yield Rejected(None, line, f"malformed row: {malformed[number]}", record[:KEPT_CHARACTERS])
            elif record or len(self.header) == 1:
                ordinal += 1
                if ordinal in reasons:
                    wanted -= 1
                    yield Rejected(ordinal, line, reasons[ordinal], record[:KEPT_CHARACTERS])
            if not wanted:
                return

    def _records(self) -> Iterator[tuple[int, int, str]]:
        """Each record below the header: DuckDB's number for it, its first line, and its text."""
        csv.field_size_limit(2**31 - 1)
        with self.path.open(encoding="utf-8-sig") as text:
            parsed, copied = itertools.tee(itertools.islice(text, self.header_line, None))
            records, read = csv.reader(parsed, delimiter=self.separator), 0
            for number, _ in enumerate(records, self.header_line + 1):
                record = "".join(itertools.islice(copied, records.line_num - read))
                yield number, self.header_line + read + 1, record.removesuffix("\n")
                read = records.line_num


class JsonLines(Reader):
    def __init__(self, engine: Engine, file: LogFile, path: Path) -> None:
        super().__init__(engine, file, path)
        engine.run(f"""
            CREATE OR REPLACE TEMP TABLE objects AS
            SELECT ordinality AS ordinal, CASE WHEN json_type(json) = 'OBJECT' THEN json END AS object
            FROM read_ndjson_objects(
                {file_literal(path)}, ignore_errors = true, compression = 'uncompressed', hive_partitioning = false
            ) WITH ORDINALITY""")
        keys = engine.rows("SELECT DISTINCT unnest(json_keys(object)) FROM objects ORDER BY 1")
        self.header = [key for (key,) in keys]
        if not self.header:
            raise file.unreadable("no line of it is a JSON object", "Save it with one object a line")

    def cells(self) -> str:
        pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in self.header)
        cells = ", ".join(f"cells[{place + 1}] AS c{place}" for place in range(len(self.header)))
        return f"""
            SELECT ordinal, {cells}
            FROM (SELECT ordinal, json_extract_string(object, [{pointers}]) AS cells FROM objects)"""

    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        malformed = {ordinal for (ordinal,) in self.engine.rows("SELECT ordinal FROM objects WHERE object IS NULL")}
        if not malformed and not reasons:
            return
        with self.path.open(encoding="utf-8", newline="\n") as text:
            records = ((line, record.strip()) for line, record in enumerate(text, 1) if record.strip())
            for ordinal, (line, record) in enumerate(records, 1):
                if ordinal in malformed:
                    yield Rejected(None, line, "malformed row: not a JSON object", record[:KEPT_CHARACTERS])
                elif ordinal in reasons:
                    yield Rejected(ordinal, line, reasons[ordinal], record[:KEPT_CHARACTERS])


class Parquet(Reader):
    def __init__(self, engine: Engine, file: LogFile, path: Path) -> None:
        super().__init__(engine, file, path)
        self.source = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
        self.types = {name: kind for name, kind, *_ in engine.rows(f"DESCRIBE FROM {self.source}")}
        self.header = list(self.types)

    def cells(self) -> str:
        cells = ", ".join(f"{self._as_text(name)} AS c{place}" for place, name in enumerate(self.header))
        return f"SELECT row_number() OVER () AS ordinal, {cells} FROM {self.source}"

    def _as_text(self, name: str) -> str:
        cell, kind = identifier(name), self.types[name]
        if kind.endswith("]"):
            return f"to_json({cell})::VARCHAR"
        if kind == "TIMESTAMP WITH TIME ZONE":
            return f"make_timestamp(epoch_us({cell}))::VARCHAR || 'Z'"
        if kind in ("DOUBLE", "FLOAT"):
            # pandas stores whole numbers as floats once a column has a gap; item 7 must not become 7.0.
            return f"CASE WHEN NOT isnan({cell}) THEN regexp_replace({cell}::VARCHAR, '\\.0$', '') END"
        return f"{cell}::VARCHAR"

    def rejected(self, reasons: dict[int, str]) -> Iterator[Rejected]:
        if reasons:
            query = f"""
                SELECT ordinal, left(to_json(cells), {KEPT_CHARACTERS})
                FROM (SELECT row_number() OVER () AS ordinal, cells FROM {self.source} AS cells)
                WHERE ordinal IN (SELECT unnest($ordinals))"""
            for ordinal, record in self.engine.rows(query, ordinals=list(reasons)):
                yield Rejected(ordinal, ordinal, reasons[ordinal], record)


@contextmanager
def read(engine: Engine, file: LogFile, columns: Columns, encoding: str) -> Iterator[Reader]:
    """Open a file that has the log's columns, or none at all. Whatever then goes wrong with it is reported by name."""
    try:
        reader = _open(engine, file, columns, encoding)
        if reader.header and (missing := columns.missing(reader.header)):
            names = ", ".join(columns.spelled[name] for name in missing)
            raise file.unreadable(
                f"it has no column {names} (its columns: {', '.join(reader.header)[:300]!r})",
                f'If it goes by another name, set {missing[0]} = "that name" under [logs.{file.log}.columns]',
            )
        yield reader
    except UnicodeError:
        raise file.unreadable(f"it is not {encoding} text", "Set logs.encoding, or save it as UTF-8") from None
    except (OSError, csv.Error, duckdb.InvalidInputException, duckdb.IOException) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise file.unreadable("its lines do not all end alike" if "state machine" in cause else cause) from None


def _open(engine: Engine, file: LogFile, columns: Columns, encoding: str) -> Reader:
    compression = COMPRESSIONS.get(file.path.suffix.lower())
    with pa.input_stream(file.path, compression=compression) as stream:
        opening = stream.read(4096)
    if opening.startswith(b"PAR1") and not compression:
        return Parquet(engine, file, file.path)
    path = file.path
    if compression or encoding != "utf-8" or not opening.isascii():
        # DuckDB reads a truncated gzip file without complaint, and only plain UTF-8 in parallel.
        path = engine.scratch / "plain"
        stream = pa.input_stream(file.path, compression=compression)
        with (
            io.TextIOWrapper(stream, encoding="utf-8-sig" if encoding == "utf-8" else encoding) as text,
            path.open("w", encoding="utf-8") as copy,
        ):
            shutil.copyfileobj(text, copy, 1 << 20)
    with path.open(encoding="utf-8") as text:
        is_json = re.match(r"((#|//|```).*\n|\s)*(\{|\[\s*\{)", text.read(4096))
    return JsonLines(engine, file, path) if is_json else Delimited(engine, file, path, columns)
