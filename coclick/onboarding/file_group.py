"""A group of files that share a name pattern, and what a sample of them shows."""

from contextlib import suppress

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.columns import LAYOUTS
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.times import matching_formats
from coclick.ingest.readers import open_file, reporting_errors
from coclick.onboarding.discovery import hinted_log
from coclick.onboarding.synonyms import EVENT_VALUES, ID_COLUMNS, find, known_columns

SAMPLED_ROWS, SAMPLED_COLUMNS = 10_000, 300


class FileGroup:
    def __init__(self, engine: Engine, pattern: str, files: list[LogFile], encoding: str) -> None:
        self.engine, self.pattern, self.encoding = engine, pattern, encoding
        self.hint = hinted_log(pattern.split("/")[-1])
        self.files = [file for file in files if file.size]
        self.values: dict[str, set[str]] = {}  # by column, with "" for an empty cell
        self.rows: list[dict[str, str]] = []  # of the last file that was sampled
        for file in self.files[:1] + self.files[1:][-1:]:  # the last may have more columns
            self._sample(file)
        columns = known_columns(list(self.values))
        self.time_column = columns.get("event_time") or self._detect_time_column(set(columns.values()))
        self.known = columns.keys() - {"clicked"} | ({"event_time"} if self.time_column else set())
        if "clicked" in columns and self._is_boolean(columns["clicked"]):
            self.known.add("clicked")
        self.is_events = all(
            self.known & names for names in ({"event_time"}, {"item_id", "item_ids"}, {"user_id", "request_id"})
        )
        self.where = self._event_filters(columns["event"]) if self.is_events and "event" in columns else {}

    def columns(self, log: str) -> dict[str, str]:
        """The files' name for each of a log's columns that they seem to have."""
        timed = {"event_time": self.time_column} if self.time_column and log not in ID_COLUMNS else {}
        return known_columns(list(self.values), log) | timed

    def logs(self) -> list[str]:
        """The logs that it could be, by its name and its columns."""
        if self.pattern in LAYOUTS and self.pattern != "page_views":
            return [self.pattern]
        if self.where:
            return list(self.where)
        if "clicked" in self.known and self.hint != "candidates" and (self.is_events or self.hint in EVENT_VALUES):
            return ["page_views", "clicks"]
        if self.hint and not (self.is_events and self.hint in ID_COLUMNS):
            return [self.hint]
        if not self.is_events:
            keys = {"user_id", "item_id", "event_time"} & self.known
            return [log for log, key in ID_COLUMNS.items() if keys == {key}]
        if "user_id" not in self.known:
            return ["candidates"]
        return ["page_views"] if {"position", "item_ids"} & self.known else ["clicks"]

    def time_format(self) -> str | None:
        """The time_format, if one is needed and a day after the 12th shows the order of day and month."""
        unseen = iter(self.files[1:-1])
        while self.time_column and (texts := self.values[self.time_column] - {""}):
            if len(unread := self._unusual_times(texts)) <= len(texts) / 2:
                break
            formats = matching_formats(self.engine, unread[:: len(unread) // 500 + 1] + unread[-1:])
            if len(formats) == 1:
                return formats[0]
            if not formats or not (file := next(unseen, None)):
                break
            self._sample(file)
        return None

    def _sample(self, file: LogFile) -> None:
        # Errors in a file that belongs to a log are reported later, when the settings are tried out.
        with suppress(CoclickError), reporting_errors(file, self.encoding):
            reader = open_file(self.engine, file, self.encoding, known_columns)
            if header := reader.header[:SAMPLED_COLUMNS]:
                cells = ", ".join(f"coalesce(cell(c{index}), '')" for index in range(len(header)))
                rows = self.engine.rows(
                    f"SELECT {cells} FROM ({reader.cells(range(len(header)))}) LIMIT {SAMPLED_ROWS}"
                )
                self.rows = [dict(zip(header, row, strict=True)) for row in rows]
                for index, name in enumerate(header):
                    self.values.setdefault(name, set()).update(row[index] for row in rows)

    def _detect_time_column(self, taken: set[str]) -> str | None:
        """The one column that holds times, whatever it is called."""
        samples = {name: set(sorted(values - {""})[:20]) for name, values in self.values.items() if name not in taken}
        timed = [
            name
            for name, texts in samples.items()
            if texts and (not (unread := self._unusual_times(texts)) or matching_formats(self.engine, unread))
        ]
        return timed[0] if len(timed) == 1 else None

    def _unusual_times(self, texts: set[str]) -> list[str]:
        query = """
            SELECT text FROM unnest($texts::VARCHAR[]) AS given(text)
            WHERE (year(usual_time(text)) BETWEEN 2000 AND year(now())) IS NOT true"""
        return [text for (text,) in self.engine.rows(query, texts=sorted(texts))]

    def _is_boolean(self, column: str) -> bool:
        query = "SELECT yes_or_no(cell(text)) FROM unnest($texts::VARCHAR[]) AS given(text)"
        flags = [flag for (flag,) in self.engine.rows(query, texts=sorted(self.values[column]))]
        return False in flags and flags.count(None) <= len(flags) / 2

    def _event_filters(self, column: str) -> dict[str, dict[str, str]]:
        """Each log's `where` setting, given the column that tells clicks from impressions."""
        matches = {log: find(spellings, sorted(self.values[column])) for log, spellings in EVENT_VALUES.items()}
        return {log: {column: value} for log, value in matches.items() if value}
