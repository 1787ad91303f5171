"""Reading a file of requests. A row is a request with its `item_ids`, or one `item_id` of a request."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from coclick.engines.duckdb import Engine
from coclick.feature_types import feature_type
from coclick.ingest.columns import Columns, column_index
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.numbers import decimal_marks, profile_columns
from coclick.ingest.parsing.rows import ROUNDED_ID
from coclick.ingest.parsing.times import define_parsers, parsed_time
from coclick.ingest.readers import open_file, reporting_errors
from coclick.spec.features import Feature
from coclick.spec.queries import literal

COLUMNS = ("request_id", "user_id", "query", "event_time", "item_id", "item_ids", "candidates")
BATCH_ROWS = 8192


class FileRequest(NamedTuple):
    rows: list[int]  # for each item, the number of its row in the file
    id: str | None
    user: str | None
    query: str | None
    at: datetime | None
    items: list[str]
    candidates: list[str] | None
    request: dict[str, Any]
    item_fields: dict[str, list[Any]]


class RequestFile:
    """Any unreadable row fails the whole file, before anything is scored."""

    def __init__(self, engine: Engine, path: Path, fields: Sequence[Feature]) -> None:
        self.engine, settings = engine, engine.settings
        self.file = LogFile.at(path, path.parent, "page_views")
        # A column may have Coclick's name, or the one that it has in the logs.
        logged = Columns(settings, "page_views").source_names
        self.spellings = {name: [name, logged.get(name) or name] for name in COLUMNS}
        self.spellings |= {field.column: [field.origin, field.name] for field in fields}
        with reporting_errors(self.file, settings.logs.encoding):
            define_parsers(engine, settings)
            reader = open_file(engine, self.file, settings.logs.encoding, self._find)
            self.indexes = self._find(reader.header)
            if "user_id" not in self.indexes or not self.indexes.keys() & {"item_id", "item_ids"}:
                cause = (
                    f"it needs the columns user_id, and item_id or item_ids (it has {', '.join(reader.header)[:300]!r})"
                )
                raise self.file.unreadable(cause, "Name them so")
            self.fields = [field for field in fields if field.column in self.indexes]
            (rows,) = engine.row(f"CREATE TEMP TABLE cells AS {reader.cells(set(self.indexes.values()))}")
            engine.run(f"CREATE TEMP TABLE requests AS {self._parsed()}")
            problems = dict(
                engine.rows("SELECT row, problem FROM requests WHERE problem IS NOT NULL ORDER BY row LIMIT 1")
            )
            for rejected in reader.rejected(problems, rows):
                raise self.file.unreadable(f"line {rejected.line}: {rejected.reason}", "Fix it")
        (self.count,) = engine.row("SELECT count(DISTINCT first) FROM requests")

    def __iter__(self) -> Iterator[FileRequest]:
        """In the order of their first rows."""
        batches = self.engine.run("FROM requests ORDER BY first, row").to_arrow_reader(BATCH_ROWS)
        for _, group in groupby(chain.from_iterable(each.to_pylist() for each in batches), lambda row: row["first"]):
            yield self._request(list(group))

    def _request(self, rows: list[dict[str, Any]]) -> FileRequest:
        def of_items(column: str) -> list[Any]:
            return [value for row in rows for value in row[column] or [None] * len(row["items"])]

        def of_page(column: str) -> Any:
            return next((row[column] for row in rows if row[column] is not None), None)

        return FileRequest(
            rows=[row["row"] for row in rows for _ in row["items"]],
            id=of_page("request_id"),
            user=of_page("user_id"),
            query=of_page("query"),
            at=of_page("event_time"),
            items=of_items("items"),
            candidates=of_page("candidates"),
            request={field.name: of_page(field.column) for field in self.fields if field.entity == "request"},
            item_fields={field.name: of_items(field.column) for field in self.fields if field.entity != "request"},
        )

    @property
    def _is_listed(self) -> bool:
        return "item_id" not in self.indexes

    def _find(self, header: Sequence[str]) -> dict[str, int]:
        found = {name: [column_index(each, header) for each in names] for name, names in self.spellings.items()}
        return {name: index for name, indexes in found.items() for index in reversed(indexes) if index is not None}

    def _cell(self, name: str) -> str:
        return f"cell(c{self.indexes[name]})" if name in self.indexes else "NULL::VARCHAR"

    def _texts(self, field: Feature) -> str:
        """A list with the field's text for the page, or for each item of the row."""
        if self._is_listed and field.entity != "request":
            return f"value_list({self._cell(field.column)}, len(id_list({self._cell('item_ids')})))"
        return f"[{self._cell(field.column)}]"

    def _parsed(self) -> str:
        cell, logs, marks = self._cell, self.engine.settings.logs, self._decimal_marks()
        values = {name: cell(name) for name in ("request_id", "user_id")} | {
            "query": f"clean_text({cell('query')})",
            "event_time": parsed_time(cell("event_time"), logs.page_views.time_format or logs.time_format),
            "items": f"[cell(id) FOR id IN id_list({cell('item_ids')})]" if self._is_listed else f"[{cell('item_id')}]",
            "candidates": f"[cell(id) FOR id IN id_list({cell('candidates')}) IF cell(id) IS NOT NULL]",
        }
        problems = {
            "an item's id is empty, or their list cannot be read": "items IS NULL OR list_count(items) < len(items)",
            ROUNDED_ID: "list_bool_or([is_rounded(id) FOR id IN items || [user_id]])",
            "event_time cannot be read (see logs.time_format)": f"event_time IS NULL AND {cell('event_time')} NOTNULL",
            "candidates is not a list of ids": f"candidates IS NULL AND {cell('candidates')} NOTNULL",
        }
        for field in self.fields:
            texts, value = self._texts(field), feature_type(field.type).parse("text", marks.get(field.origin, "."))
            values[field.column] = f"[{value} FOR text IN {texts}]{'[1]' * (field.entity == 'request')}"
            is_unread = f"list_bool_or([{value} IS NULL AND NOT is_missing(cell(text)) FOR text IN {texts}])"
            problems[f"{field.origin} does not have a value for each item"] = (
                f"{texts} IS NULL AND NOT is_missing({cell(field.column)})"
            )
            problems[f"{field.origin} is not of the type {field.type}"] = is_unread
        cases = " ".join(f"WHEN {test} THEN {literal(problem)}" for problem, test in problems.items())
        without_id = "CASE WHEN request_id IS NULL THEN (query, event_time) END"
        key = "row" if self._is_listed else f"request_id, user_id, {without_id}"
        named = ", ".join(f"{sql} AS {name}" for name, sql in values.items())
        return f"""
            SELECT row, min(row) OVER (PARTITION BY {key}) AS first, {", ".join(values)}, CASE {cases} END AS problem
            FROM (SELECT *, rowid + 1 AS row, {named} FROM cells)
            WHERE coalesce({", ".join(map(cell, self.indexes))}) IS NOT NULL"""

    def _decimal_marks(self) -> dict[str, str]:
        numeric = [field for field in self.fields if field.type == "numeric"]
        cells = (
            f"SELECT {literal(each.origin)} AS name, cell(unnest({self._texts(each)})) AS value FROM cells"
            for each in numeric
        )
        profiles = profile_columns(self.engine, " UNION ALL ".join(cells)) if numeric else []
        return decimal_marks(profiles, self.file, self.engine.settings.logs.page_views.decimal_mark)
