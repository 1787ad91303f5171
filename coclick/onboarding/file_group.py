"""A group of files that share a name pattern, or a table, and what a sample of its rows shows."""

import re
from typing import Any

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.columns import LAYOUTS, lacks_header
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.times import CLOCK, DAY, matching_formats
from coclick.ingest.readers import open_file, reporting_errors
from coclick.ingest.readers.folder_columns import with_folder_columns
from coclick.ingest.readers.text import first_block
from coclick.onboarding.discovery import hinted_log
from coclick.onboarding.recipes import recipe_for
from coclick.onboarding.synonyms import EVENT_VALUES, ID_COLUMNS, SYNONYMS, find, known_columns
from coclick.spec.queries import identifier

SAMPLED_ROWS, SAMPLED_COLUMNS, SAMPLED_FOLDERS = 10_000, 300, 8
JOINED_TIME = "date_and_time"
# Several ids in one cell. Words alone may be a title.
ID_LIST = r"(?s)\[.*\]|\S+[|;]\S+|[^\s,]+(,[^\s,]+)+|(\S*\d\S*,? )+\S*\d\S*"


class FileGroup:
    def __init__(self, engine: Engine, pattern: str, files: list[LogFile], encoding: str) -> None:
        self.engine, self.pattern, self.encoding = engine, pattern, encoding
        self.hint = hinted_log(pattern.split("/")[-1])
        self.files = [file for file in files if file.size]
        self.header: list[str] = []
        self.first_line = ""
        self.values: dict[str, set[str]] = {}  # by column, with "" for an empty cell
        self.rows: list[dict[str, str]] = []  # of the last file that was sampled
        self.errors: list[str] = []
        # The last may have more columns, and each partition folder has another value.
        by_folders = {str(file.folder_columns): file for file in self.files if file.folder_columns}
        sampled = [*self.files[:1], *list(by_folders.values())[:SAMPLED_FOLDERS], *self.files[-1:]]
        for file in {file.name: file for file in sampled}.values():
            self._sample(file)
        self.recipe = recipe_for(list(self.values), self.first_line)
        self.joined: tuple[str, str] | None = None
        self.joined = self._date_and_clock()
        self.rejected: set[str] = set()
        self._choose_columns()

    def reject(self, column: str) -> None:
        """Choose again without a column that gave an absurd result."""
        self.rejected.add(column)
        self._choose_columns()

    def columns(self, log: str | None = None) -> dict[str, str]:
        """The files' name for each of a log's columns that they seem to have."""
        names = [name for name in self.values if name not in self.rejected]
        # An empty column gives way to one with values, as user_id does to visitor_id.
        columns = known_columns(names, log) | known_columns([name for name in names if self._texts(name)], log)
        columns.pop("event_time", None)
        if log in ("page_views", "candidates") and self._has_lists(columns.get("item_id")):
            columns["item_ids"] = columns.pop("item_id")
        return columns | ({"event_time": self.time_column} if self.time_column and log not in ID_COLUMNS else {})

    def settings(self, log: str) -> dict[str, Any]:
        """The query that makes its time column, if it needs one."""
        if self.joined and self.time_column == JOINED_TIME and log not in ID_COLUMNS:
            day, clock = map(identifier, self.joined)
            return {"query": f"SELECT *, {day} || ' ' || {clock} AS {JOINED_TIME} FROM source"}
        return {}

    @property
    def lacks_header(self) -> bool:
        return not self.is_events and lacks_header(self.header)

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
            keys = {"user_id", "item_id"} & self.known
            return [log for log, key in ID_COLUMNS.items() if keys == {key} and self._describes(key)]
        if "user_id" not in self.known:
            return ["candidates"]
        return ["page_views"] if {"position", "item_ids"} & self.known else ["clicks"]

    def time_format(self) -> str | None:
        """The time_format, if one is needed and a day after the 12th shows the order of day and month."""
        unseen = iter(self.files[1:-1])
        while self.time_column and (texts := self._texts(self.time_column)):
            if len(unread := self._unusual_times(texts)) <= len(texts) / 2:
                break
            formats = matching_formats(self.engine, unread[:: len(unread) // 500 + 1] + unread[-1:])
            if len(formats) == 1:
                return formats[0]
            if not formats or not (file := next(unseen, None)):
                break
            self._sample(file)
        return None

    def _choose_columns(self) -> None:
        self.time_column: str | None = None
        self.time_column = self._choose_time_column(set(self.columns().values()))
        while (flag := self.columns().get("clicked")) and not self._is_boolean(flag):
            self.rejected.add(flag)
        self.known = set(columns := self.columns())
        self.is_events = all(
            self.known & names
            for names in ({"event_time"}, {"item_id", "item_ids"}, {"user_id", "request_id", "clicked"})
        )
        self.where = self._event_filters(columns["event"]) if self.is_events and "event" in columns else {}

    def _sample(self, file: LogFile) -> None:
        # Errors in a file that belongs to a log are reported later, when the settings are tried out.
        try:
            with reporting_errors(file, self.encoding):
                reader = with_folder_columns(open_file(self.engine, file, self.encoding, known_columns))
                self.first_line = first_block(file).partition(b"\n")[0].decode(errors="replace")
                if header := reader.header[:SAMPLED_COLUMNS]:
                    cells = ", ".join(f"coalesce(cell(c{index}), '')" for index in range(len(header)))
                    query = f"SELECT {cells} FROM ({reader.cells(range(len(header)))}) LIMIT {SAMPLED_ROWS}"
                    rows = self.engine.rows(query)
                    self.header, self.rows = reader.header, [dict(zip(header, row, strict=True)) for row in rows]
                    for index, name in enumerate(header):
                        self.values.setdefault(name, set()).update(row[index] for row in rows)
        except CoclickError as error:
            self.errors.append(str(error))

    def _texts(self, column: str) -> set[str]:
        if column == JOINED_TIME and self.joined:
            days, clocks = (self.values[name] - {""} for name in self.joined)
            return {f"{day} {min(clocks)}" for day in days}
        return self.values[column] - {""}

    def _all_match(self, column: str, pattern: str) -> bool:
        return bool(texts := self._texts(column)) and all(re.fullmatch(pattern, text) for text in texts)

    def _date_and_clock(self) -> tuple[str, str] | None:
        days, clocks = ([name for name in self.values if self._all_match(name, each)] for each in (DAY, CLOCK))
        named = [name for name in days if re.search("(?i)date|day|dt", name)] or days
        return (named[0], clocks[0]) if days and clocks else None

    def _choose_time_column(self, taken: set[str]) -> str | None:
        """A column with a usual name whose cells are times; a date and a clock; the one column of times; or a date."""
        free = [name for name in self.values if name not in taken | self.rejected]
        named: list[str] = []
        while name := find(["event_time", *SYNONYMS["event_time"]], [each for each in free if each not in named]):
            named.append(name)
        whole = [name for name in free if not self._all_match(name, DAY) and self._has_times(name)]
        joined = [JOINED_TIME] if self.joined and JOINED_TIME not in self.rejected else []
        return next(
            iter([*(name for name in named if name in whole), *joined, *whole * (len(whole) == 1), *named]), None
        )

    def _has_times(self, column: str) -> bool:
        texts = sorted(self._texts(column))
        unread = self._unusual_times(sample := set(texts[:: len(texts) // 20 + 1]))
        has_digits = all(re.search(r"\d\D+\d", text) for text in unread)
        return len(unread) < len(sample) / 2 or bool(unread and has_digits and matching_formats(self.engine, unread))

    def _unusual_times(self, texts: set[str]) -> list[str]:
        query = """
            SELECT text FROM unnest($texts::VARCHAR[]) AS given(text)
            WHERE (year(usual_time(text)) BETWEEN 2000 AND year(now())) IS NOT true"""
        return [text for (text,) in self.engine.rows(query, texts=sorted(texts))]

    def _is_boolean(self, column: str) -> bool:
        query = "SELECT yes_or_no(cell(text)) FROM unnest($texts::VARCHAR[]) AS given(text)"
        flags = [flag for (flag,) in self.engine.rows(query, texts=sorted(self.values[column]))]
        return False in flags and flags.count(None) <= len(flags) / 2

    def _has_lists(self, column: str | None) -> bool:
        texts = self._texts(column) if column else set()
        return sum(bool(re.fullmatch(ID_LIST, text)) for text in texts) > len(texts) / 2

    def _describes(self, key: str) -> bool:
        """Whether its rows are attributes: they have no time, or there is one for each id."""
        column = self.columns()[key]
        return not self.time_column or len({row.get(column) for row in self.rows}) == len(self.rows)

    def _event_filters(self, column: str) -> dict[str, dict[str, str]]:
        """Each log's `where` setting, given the column that tells clicks from impressions."""
        matches = {log: find(spellings, sorted(self.values[column])) for log, spellings in EVENT_VALUES.items()}
        return {log: {column: value} for log, value in matches.items() if value}
