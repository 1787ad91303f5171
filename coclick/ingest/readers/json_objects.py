"""JSON: an object a line, objects one after another, or one array of them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import mmh3
import orjson

from coclick.engines.duckdb import Engine
from coclick.engines.sql import file_literal
from coclick.errors import CoclickError
from coclick.ingest.files import LogFile
from coclick.ingest.readers.base import KEPT_CHARACTERS, Reader, Rejected
from coclick.ingest.readers.nesting import Field, fields
from coclick.ingest.readers.text import lacks_line_end
from coclick.spec.limits import MAX_JSON_BYTES, MAX_JSON_DEPTH
from coclick.spec.queries import literal
from coclick.utils.files import atomic_write

# Text that is nested too deep has at least this many of one kind of bracket, and counting them is quick.
HALF_DEPTH = MAX_JSON_DEPTH // 2 + 1


def nested_within(depth: int) -> str:
    """A pattern for JSON of at most this depth. DuckDB's functions recurse, so deeper text must not reach them."""
    inner = rf"|[\[{{]{nested_within(depth - 1)}[\]}}]" if depth else ""
    return rf'(?:[^"\[\]{{}}]|"(?:[^"\\]|\\.)*"{inner})*'


def open_objects(engine: Engine, file: LogFile, path: Path) -> JsonObjects:
    """As lines, so that a bad one costs only itself, unless it is valid JSON that is not split into lines."""
    try:
        lines = JsonLines(engine, file, path)
    except CoclickError:
        with suppress(CoclickError):
            return JsonSequence(engine, file, path)
        raise
    with suppress(CoclickError):
        return JsonSequence(engine, file, path) if lines.has_broken_lines() else lines
    return lines


def write_json_lines(path: Path, records: Iterable[Any]) -> str:
    """For sources that give Python objects. Returns their count, and a checksum that does not depend on their order."""
    count = total = 0
    with atomic_write(path) as draft, draft.open("wb") as lines:
        for record in records:
            lines.write(line := orjson.dumps(record, _as_text, orjson.OPT_APPEND_NEWLINE))
            count, total = count + 1, total + mmh3.hash(line)
    return f"{count}:{total}"


def _as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return re.sub(r"\.0+$", "", f"{value:f}")
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return str(value)


def _readable(structure: object) -> object:
    """A structure that from_json() takes. It has no type for null, and its keys must differ in more than case."""
    match structure:
        case dict() if structure:
            keys = {key.lower(): key for key in reversed(structure) if key}
            return {key: _readable(value) for key, value in structure.items() if key in keys.values()} or "JSON"
        case [element]:
            return [_readable(element)]
    return "VARCHAR" if structure == "NULL" else structure or "JSON"


class JsonObjects(Reader):
    """Its records are in the table `objects`, each with an `object` or else a `parse_error`."""

    options: str

    def __init__(self, engine: Engine, file: LogFile, path: Path) -> None:
        super().__init__(engine, file, path)
        try:
            engine.run(f"""
                CREATE OR REPLACE TEMP TABLE objects AS
                SELECT
                    CASE
                        WHEN json IS NULL OR NOT starts_with(json, '{{') THEN 'not a JSON object'
                        WHEN json NOT LIKE '{"%{" * HALF_DEPTH}%' AND json NOT LIKE '{"%[" * HALF_DEPTH}%' THEN NULL
                        WHEN NOT regexp_full_match(json, {literal(nested_within(MAX_JSON_DEPTH))})
                            THEN 'nested more than {MAX_JSON_DEPTH} deep'
                    END AS parse_error,
                    CASE WHEN parse_error IS NULL THEN json END AS object,
                    json IS NOT NULL AS is_json
                FROM read_json_objects(
                    {file_literal(path)}, {self.options}, maximum_object_size = {MAX_JSON_BYTES},
                    compression = 'uncompressed', hive_partitioning = false
                )""")
        except duckdb.InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise file.unreadable(f"it has a record of more than {MAX_JSON_BYTES >> 20} MB") from None
            remedy = "Save it as one array or with one object a line, with no comments or trailing commas"
            raise file.unreadable("it is not valid JSON", remedy) from None
        records, valid, problem = engine.row("SELECT count(*), count(object), min(parse_error) FROM objects")
        if records and not valid and not file.growing:
            raise file.unreadable(f"every record in it is {problem}", "Save it with one object a line")

    @cached_property
    def fields(self) -> list[Field]:
        # A flat object's keys are enough, and they are much quicker to get than its structure.
        nested = self.engine.rows("SELECT DISTINCT json_structure(object) FROM objects WHERE object LIKE '{%{%'")
        flat = self.engine.rows("""
            SELECT DISTINCT unnest(keys)
            FROM (SELECT DISTINCT json_keys(object) AS keys FROM objects WHERE object NOT LIKE '{%{%')""")
        nested_fields = {field for (structure,) in nested for field in fields(json.loads(structure))}
        return sorted(nested_fields | {Field((key,)) for (key,) in flat})

    @cached_property
    def header(self) -> list[str]:  # type: ignore[override]
        return [field.name for field in self.fields]

    def cells(self, indexes: Collection[int]) -> str:
        wanted = {index: self.fields[index] for index in indexes}
        pointers = ", ".join(field.pointer for field in wanted.values())
        texts = [
            f"{field.text(f'texts[{number}]', 'object')} AS c{index}"
            for number, (index, field) in enumerate(wanted.items(), 1)
        ]
        extracted = f"SELECT object, json_extract_string(object, [{pointers}]) AS texts FROM objects"
        return f"SELECT {', '.join(texts)} FROM ({extracted})"

    def table(self) -> str:
        (structure,) = self.engine.row("SELECT json_group_structure(object) FROM objects")
        return f"SELECT unnest(from_json(object, {literal(json.dumps(_readable(json.loads(structure))))})) FROM objects"

    def malformed(self) -> dict[int, str]:
        return dict(self.engine.rows("SELECT rowid + 1, parse_error FROM objects WHERE parse_error IS NOT NULL"))

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        malformed = self.malformed()
        for ordinal, line, record in self._locate(malformed.keys() | reasons.keys()) if malformed or reasons else ():
            if ordinal in malformed:
                yield Rejected(None, line, f"malformed row: {malformed[ordinal]}", record[:KEPT_CHARACTERS])
            else:
                yield Rejected(ordinal, line, reasons[ordinal], record[:KEPT_CHARACTERS])

    def _locate(self, ordinals: set[int]) -> Iterator[tuple[int, int, str]]:
        """The ordinal, line and text of some records. Where they are not lines, a record's line is its ordinal."""
        query = (
            "SELECT rowid + 1 AS n, n, coalesce(json(object)::VARCHAR, '') FROM objects WHERE n IN (SELECT unnest($n))"
        )
        yield from self.engine.rows(query, n=list(ordinals))


class JsonArray(JsonObjects):
    options = "format = 'array'"


class JsonSequence(JsonObjects):
    options = "format = 'unstructured'"


class JsonLines(JsonObjects):
    options = "format = 'newline_delimited', ignore_errors = true"

    def has_broken_lines(self) -> bool:
        return bool(self.engine.rows("FROM objects WHERE NOT is_json LIMIT 1"))

    def ends_mid_line(self) -> bool:
        return lacks_line_end(self.path)

    def _locate(self, ordinals: set[int]) -> Iterator[tuple[int, int, str]]:
        with self.path.open("rb") as text:
            records = ((line, record) for line, record in enumerate(text, 1) if not record.isspace())
            for ordinal, (line, record) in enumerate(records, 1):
                if ordinal in ordinals:
                    yield ordinal, line, record.decode().strip()
