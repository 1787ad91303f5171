"""The rows that a log's `query` makes of a file. Each keeps the number of the record that it came from."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import duckdb

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.log_settings import section_of
from coclick.ingest.readers.base import Reader, Rejected
from coclick.ingest.readers.typed import Typed
from coclick.spec.schemas import ATTRIBUTE_LOGS

SOURCE, ORIGIN = "source", "coclick_record"

# A part of DuckDB's syntax tree.
type Node = dict[str, Any]


class Queried(Typed):
    def __init__(self, inner: Reader, query: str) -> None:
        engine, file, setting = inner.engine, inner.file, f"{section_of(inner.file.log)}.query"
        self.inner, numbered = inner, _Origins(engine, setting).added_to(query)
        (self.records,) = engine.row(f"CREATE OR REPLACE TEMP TABLE {SOURCE} AS {inner.table()}")
        # Of an id's rows of attributes, the last wins.
        order = f"ORDER BY {ORIGIN}" if file.log in ATTRIBUTE_LOGS else ""
        try:
            engine.run(f"CREATE OR REPLACE TEMP TABLE queried AS FROM ({numbered}) {order}")
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            columns = ", ".join(engine.connection.table(SOURCE).columns)[:300]
            cause = f"its query failed: {str(error).splitlines()[0].rstrip('. ')} (its columns: {columns!r})"
            raise file.unreadable(cause, f"Fix {setting}, with try() around what may fail on a row") from None
        own = f"(SELECT COLUMNS(lambda name: NOT starts_with(name, '{ORIGIN}')) FROM queried)"
        super().__init__(engine, file, inner.path, own)

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        ordinals = defaultdict(list)
        query = (
            f"SELECT rowid + 1 AS n, coalesce({ORIGIN}, 0) + 1 FROM queried WHERE n IN (SELECT unnest($n::BIGINT[]))"
        )
        for ordinal, origin in self.engine.rows(query, n=list(reasons)):
            ordinals[origin].append(ordinal)
        for row in self.inner.rejected(dict.fromkeys(ordinals, ""), self.records):
            if row.ordinal is None:
                yield row
            else:
                yield from (replace(row, ordinal=each, reason=reasons[each]) for each in ordinals[row.ordinal])

    def malformed(self) -> dict[int, str]:
        return self.inner.malformed()

    def left_out(self) -> int:
        return self.records - self.engine.row(f"SELECT count(DISTINCT {ORIGIN}) FROM queried")[0]

    def ends_mid_line(self) -> bool:
        return self.inner.ends_mid_line()


class _Origins:
    """Adds a last column, the number of a row's record, to each SELECT that draws on the source."""

    def __init__(self, engine: Engine, setting: str) -> None:
        self.engine, self.setting, self.numbers = engine, setting, itertools.count()

    def added_to(self, query: str) -> str:
        tree = self._parse(query)
        if tree["error"] or len(tree["statements"]) != 1:
            raise self._refusal(f"it must be one SELECT ({tree.get('error_message', 'there are several')})")
        if not self._add(tree["statements"][0]["node"], ORIGIN, {SOURCE: "rowid"}):
            raise self._refusal(f"it must read FROM {SOURCE}, which is the rows of one file")
        return self.engine.row("SELECT json_deserialize_sql($tree::JSON)", tree=json.dumps(tree))[0]

    def _add(self, node: Node, name: str, tables: dict[str, str | None]) -> bool:
        """`tables` gives the column that has the number in each table, if any."""
        for entry in node["cte_map"]["map"]:
            tables = tables | {entry["key"].lower(): self._add_to_subquery(entry["value"]["query"]["node"], tables)}
        if node["type"] == "SET_OPERATION_NODE":
            sides = {self._add(node[side], name, tables) for side in ("left", "right")}
            is_merging = not (node["setop_all"] and node["setop_type"].startswith("UNION") and all(sides))
            is_drawn = any(sides)
        elif is_drawn := node["type"] == "SELECT_NODE" and bool(column := self._column(node["from_table"], tables)):
            (added,) = self._parse(f"SELECT origin AS {name}")["statements"][0]["node"]["select_list"]
            node["select_list"].append(added | {"column_names": column})
            is_merging = node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING"
        if is_drawn and (is_merging or any(each["type"] == "DISTINCT_MODIFIER" for each in node["modifiers"])):
            raise self._refusal("each row must come from one record, so use no GROUP BY, DISTINCT or UNION without ALL")
        return is_drawn

    def _add_to_subquery(self, node: Node, tables: dict[str, str | None]) -> str | None:
        name = f"{ORIGIN}_{next(self.numbers)}"
        return name if self._add(node, name, tables) else None

    def _column(self, table: Node, tables: dict[str, str | None]) -> list[str] | None:
        match table["type"]:
            case "BASE_TABLE" if name := tables.get(table["table_name"].lower()):
                return [table["alias"] or table["table_name"], name]
            case "SUBQUERY" if name := self._add_to_subquery(table["subquery"]["node"], tables):
                return [name]
            case "JOIN":
                return self._column(table["left"], tables) or self._column(table["right"], tables)
        return None

    def _parse(self, query: str) -> Node:
        return json.loads(self.engine.row("SELECT json_serialize_sql($text::VARCHAR)", text=query)[0])

    def _refusal(self, cause: str) -> CoclickError:
        return CoclickError(f"Bad setting {self.setting}: {cause}.")
