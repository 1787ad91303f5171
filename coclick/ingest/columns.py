"""Which columns each log has, and finding them in a file's header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from coclick.errors import CoclickError
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import kind_of, section_of, settings_of
from coclick.settings import Settings
from coclick.settings.logs import EventLog, Logs

MONEY = ("revenue", "order_value", "value")


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # The columns that one ordered list, item_ids, can replace.
    listed: tuple[str, ...] = ()
    # Required columns that the settings may declare absent. Otherwise a missing one may just be misnamed.
    omittable: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional + (("item_ids",) if self.listed else ())


LAYOUTS = {
    "clicks": Layout(
        ("user_id", "item_id", "event_time"),
        ("request_id", "query", "clicked", "revenue", "order_value"),
        omittable=("user_id",),
    ),
    "page_views": Layout(
        ("request_id", "user_id", "event_time", "item_id", "position"),
        ("query", "context_only"),
        listed=("item_id", "position"),
        omittable=("request_id", "user_id", "position"),
    ),
    "candidates": Layout(("request_id", "event_time", "item_id"), ("rank",), listed=("item_id",)),
    "items": Layout(("item_id",)),
    "users": Layout(("user_id",)),
}
OUTCOME_LAYOUT = Layout(("user_id", "item_id", "event_time"), ("request_id", "value"), omittable=("user_id",))


def layout_of(log: str) -> Layout:
    return OUTCOME_LAYOUT if kind_of(log) == "outcomes" else LAYOUTS[log]


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation, so that `User ID` and `user.id` are `user_id`."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def column_index(name: str, header: Sequence[str]) -> int | None:
    """A column's index in a header. An exact spelling wins over a loose one."""
    wanted = normalize_name(name)
    loose = [index for index, cell in enumerate(header) if wanted and normalize_name(cell) == wanted]
    return next((index for index in loose if header[index] == name), loose[0]) if loose else None


def lacks_header(first_row: Sequence[str]) -> bool:
    """Whether a cell is a number or begins with a date, as a column's name hardly ever does."""
    return any(re.fullmatch(r"-?\d+(\.\d+)?|\d+[-/.]\d+[-/.]\d+([T ].*)?", cell.strip()) for cell in first_row)


def _clicks_need_a_flag(logs: Logs) -> bool:
    """Whether every impression would otherwise count as a click."""
    clicks, pages = logs.clicks, logs.page_views
    shares_rows = bool({*logs.patterns("clicks")} & {*logs.patterns("page_views")}) or (
        clicks.is_table and all(getattr(clicks, key) == getattr(pages, key) for key in ("table", "select", "database"))
    )
    return shares_rows and not clicks.where and clicks.query in (None, pages.query)


class Columns:
    """One log's columns under the names that the settings give them."""

    def __init__(self, settings: Settings, log: str) -> None:
        self.section, self.layout = section_of(log), layout_of(log)
        log_settings = settings_of(settings, log)
        for name in log_settings.columns.keys() - set(self.layout.names):
            raise CoclickError(
                f"Unknown setting {self.section}.columns.{name}. Its keys are Coclick's names for the columns "
                f"({', '.join(self.layout.names)}), and its values are the file's."
            )
        self.source_names = {name: log_settings.columns.get(name, name) for name in self.layout.names}
        self.where = log_settings.where if isinstance(log_settings, EventLog) else {}
        self.required = [
            name for name in self.layout.required if self.source_names[name] or name not in self.layout.omittable
        ]
        if log_settings.columns.get("item_ids") and not log_settings.columns.get("item_id"):
            self.source_names["item_id"] = ""  # a column of that name is then the clicked item's
            self.required = [name for name in self.required if name not in self.layout.listed] + ["item_ids"]
        if log == "clicks" and (log_settings.columns.get("clicked") or _clicks_need_a_flag(settings.logs)):
            self.required.append("clicked")

    def find(self, header: Sequence[str]) -> dict[str, int]:
        """The header index of each of the log's columns that is present."""
        indexes = {name: column_index(spelling, header) for name, spelling in self.source_names.items()}
        return {name: index for name, index in indexes.items() if index is not None}

    def missing(self, header: Sequence[str]) -> list[str]:
        present = self.find(header)
        covered_by_list = self.layout.listed if "item_ids" in present and "item_id" not in present else ()
        return [name for name in self.required if name not in present and name not in covered_by_list]

    def require(self, file: LogFile, header: Sequence[str]) -> None:
        header_note = f"(its columns: {', '.join(header)[:300]!r})"
        if self.missing(header) and lacks_header(header):
            raise file.unreadable(
                f"it seems to have no header, since its first row is {', '.join(header)[:100]!r}",
                f'Name its columns in order with header = ["user_id", "item_id", ...] under [{self.section}]',
            )
        if missing := self.missing(header):
            name = missing[0]
            absent = f', or {name} = "" if there is none' if name in self.layout.omittable else ""
            raise file.unreadable(
                f"it has no column {', '.join(self.source_names[name] or name for name in missing)} {header_note}",
                f'If it has another name, set {name} = "that name" under [{self.section}.columns]{absent}',
            )
        for name in self.where:
            if column_index(name, header) is None:
                raise file.unreadable(f"it has no column {name} {header_note}", f"Fix {self.section}.where")
