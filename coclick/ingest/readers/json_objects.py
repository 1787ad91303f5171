"""JSON: an object a line, or one array of objects."""

import json
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

import duckdb

from coclick.engines.duckdb import Engine
from coclick.engines.sql import file_literal, literal
from coclick.ingest.files import LogFile
from coclick.ingest.readers.base import KEPT_CHARACTERS, Reader, Rejected
from coclick.ingest.readers.nesting import Field, fields
from coclick.ingest.readers.text import lacks_line_end
from coclick.spec.limits import MAX_JSON_BYTES, MAX_JSON_DEPTH

# Text that is nested too deep has at least this many of one kind of bracket, and counting them is quick.
HALF_DEPTH = MAX_JSON_DEPTH // 2 + 1


def nested_within(depth: int) -> str:
    """A pattern for JSON of at most this depth. DuckDB's functions recurse, so deeper text must not reach them."""
    inner = rf"|[\[{{]{nested_within(depth - 1)}[\]}}]" if depth else ""
    return rf'(?:[^"\[\]{{}}]|"(?:[^"\\]|\\.)*"{inner})*'


class JsonObjects(Reader):
    """Its records are in the table `objects`, each an `object` or else a `fault`."""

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
                    END AS fault,
                    CASE WHEN fault IS NULL THEN json END AS object
                FROM read_json_objects(
                    {file_literal(path)}, {self.options}, maximum_object_size = {MAX_JSON_BYTES},
                    compression = 'uncompressed', hive_partitioning = false
                )""")
        except duckdb.InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise file.unreadable(f"it has a record of more than {MAX_JSON_BYTES >> 20} MB") from None
            remedy = "Save it as one array or with one object a line, with no comments or trailing commas"
            raise file.unreadable("it is not valid JSON", remedy) from None
        records, sound, fault = engine.row("SELECT count(*), count(object), min(fault) FROM objects")
        if records and not sound and not file.growing:
            raise file.unreadable(f"every record of it is {fault}", "Save it with one object a line")

    @cached_property
    def fields(self) -> list[Field]:
        # Where an object holds no other, its keys say all, and they are much quicker to get than its structure.
        nested = self.engine.rows("SELECT DISTINCT json_structure(object) FROM objects WHERE object LIKE '{%{%'")
        flat = self.engine.rows("""
            SELECT DISTINCT unnest(keys)
            FROM (SELECT DISTINCT json_keys(object) AS keys FROM objects WHERE object NOT LIKE '{%{%')""")
        found = {field for (structure,) in nested for field in fields(json.loads(structure))}
        return sorted(found | {Field((key,)) for (key,) in flat})

    @cached_property
    def header(self) -> list[str]:  # type: ignore[override]
        return [field.name for field in self.fields]

    def cells(self, places: Collection[int]) -> str:
        wanted = {place: self.fields[place] for place in places}
        pointers = ", ".join(field.pointer for field in wanted.values())
        texts = [
            f"{field.text(f'found[{number}]', 'object')} AS c{place}"
            for number, (place, field) in enumerate(wanted.items(), 1)
        ]
        found = f"SELECT object, json_extract_string(object, [{pointers}]) AS found FROM objects"
        return f"SELECT {', '.join(texts)} FROM ({found})"

    def malformed(self) -> dict[int, str]:
        return dict(self.engine.rows("SELECT rowid + 1, fault FROM objects WHERE fault IS NOT NULL"))

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        malformed = self.malformed()
        for ordinal, line, record in self._located(malformed.keys() | reasons.keys()) if malformed or reasons else ():
            if ordinal in malformed:
                yield Rejected(None, line, f"malformed row: {malformed[ordinal]}", record[:KEPT_CHARACTERS])
            else:
                yield Rejected(ordinal, line, reasons[ordinal], record[:KEPT_CHARACTERS])

    def _located(self, ordinals: set[int]) -> Iterator[tuple[int, int, str]]:
        """The ordinal, line and text of some records. Without lines to go by, a record's line is its ordinal."""
        query = (
            "SELECT rowid + 1 AS n, n, coalesce(json(object)::VARCHAR, '') FROM objects WHERE n IN (SELECT unnest($n))"
        )
        yield from self.engine.rows(query, n=list(ordinals))


class JsonArray(JsonObjects):
    options = "format = 'array'"


class JsonLines(JsonObjects):
    options = "format = 'newline_delimited', ignore_errors = true"

    def ends_mid_line(self) -> bool:
        return lacks_line_end(self.path)

    def _located(self, ordinals: set[int]) -> Iterator[tuple[int, int, str]]:
        with self.path.open("rb") as text:
            records = ((line, record) for line, record in enumerate(text, 1) if not record.isspace())
            for ordinal, (line, record) in enumerate(records, 1):
                if ordinal in ordinals:
                    yield ordinal, line, record.decode().strip()
