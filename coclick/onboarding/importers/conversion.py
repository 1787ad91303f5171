"""What the importers share: the source's files, the logs that they write, and the tally of records."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.files import LogFile
from coclick.ingest.readers import open_file, reporting_errors
from coclick.ingest.readers.json_objects import JsonObjects
from coclick.ingest.sources.folders import files_under
from coclick.spec.queries import literal
from coclick.utils.progress import track

RECORDS = re.compile(r"(?<!\.schema)\.(nd)?json", re.IGNORECASE)
FILE_FORMATS = {".parquet": "FORMAT parquet", ".jsonl": "FORMAT csv, HEADER false, QUOTE '', DELIMITER '\t'"}


class Tally(NamedTuple):
    kind: str
    outcome: str
    records: int


@dataclass(frozen=True)
class Options:
    clicks: tuple[str, ...] = ("click",)  # the actions that are clicks, in lower case
    users: float = 1  # the share of users to keep


@dataclass(frozen=True)
class Conversion:
    engine: Engine
    source: Path
    logs: Path
    options: Options

    def files(self) -> list[LogFile]:
        if self.source.is_file():
            return [LogFile.at(self.source, self.source.parent, "")]
        return files_under(self.source, ["*"], "", self.engine.scratch)

    def load_json(self) -> None:
        """Fill the table `source` with each record, in order: its `object`, or else its `parse_error`."""
        self.engine.run("CREATE TEMP TABLE source (parse_error VARCHAR, object JSON)")
        files = [file for file in self.files() if self.source.is_file() or RECORDS.search(file.name)]
        if not files:
            raise CoclickError(f"There are no .json, .jsonl or .ndjson files in {self.source}. Name one file.")
        for file in track(files, "Reading events"):
            with reporting_errors(file):
                reader = open_file(self.engine, file, "utf-8", list)
            if isinstance(reader, JsonObjects):
                self.engine.run("INSERT INTO source SELECT parse_error, object FROM objects; DROP TABLE objects")
            elif reader.header:
                raise file.unreadable("it is not JSON", "Check the format")

    def write(self, name: str, query: str, **values: Any) -> None:
        """Write a query's rows, if it has any, as a file of the logs. A .jsonl file takes one column of JSON."""
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self.engine.row(f"COPY ({query}) TO {literal(path)} ({FILE_FORMATS[path.suffix]})", **values)[0]:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()

    def tally(self, table: str) -> list[Tally]:
        """Count a table's records by their `kind` and `outcome`."""
        query = f"SELECT kind, outcome, count(*) AS n FROM {table} GROUP BY ALL ORDER BY n DESC, kind, outcome"
        return [Tally(*row) for row in self.engine.rows(query)]
