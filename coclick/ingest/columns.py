"""Which columns each log has, and finding them in a file's header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from coclick.errors import CoclickError
from coclick.ingest.files import LogFile
from coclick.settings import Settings
from coclick.settings.logs import EventLog

MONEY = ("revenue", "order_value")


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # The columns that one ordered list, item_ids, can stand in for.
    listed: tuple[str, ...] = ()
    # Required columns that the settings may declare absent. A header that merely lacks one may have misnamed it.
    dispensable: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional + (("item_ids",) if self.listed else ())


LAYOUTS = {
    "clicks": Layout(
        ("user_id", "item_id", "event_time"), ("request_id", "query", "clicked", *MONEY), dispensable=("user_id",)
    ),
    "page_views": Layout(
        ("request_id", "user_id", "event_time", "item_id", "position"),
        ("query", "context_only"),
        listed=("item_id", "position"),
        dispensable=("request_id", "user_id", "position"),
    ),
    "candidates": Layout(("request_id", "event_time", "item_id"), ("rank",), listed=("item_id",)),
    "items": Layout(("item_id",)),
    "users": Layout(("user_id",)),
}


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation, so that `User ID` and `user.id` are `user_id`."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def column_index(name: str, header: Sequence[str]) -> int | None:
    """Where a column is in a header. An exact spelling wins over a loose one."""
    wanted = normalize_name(name)
    loose = [place for place, cell in enumerate(header) if wanted and normalize_name(cell) == wanted]
    return next((place for place in loose if header[place] == name), loose[0]) if loose else None


class Columns:
    """One log's columns under the names that the settings give them."""

    def __init__(self, settings: Settings, log: str) -> None:
        self.log, self.layout = log, LAYOUTS[log]
        stated = settings.logs.of(log)
        for name in stated.columns.keys() - set(self.layout.names):
            raise CoclickError(
                f"Unknown setting logs.{log}.columns.{name}. Its keys are Coclick's names for the columns "
                f"({', '.join(self.layout.names)}), and its values are the file's."
            )
        self.spelled = {name: stated.columns.get(name, name) for name in self.layout.names}
        self.where = stated.where if isinstance(stated, EventLog) else {}
        self.required = [
            name for name in self.layout.required if self.spelled[name] or name not in self.layout.dispensable
        ]
        # Without it, every impression would be taken for a click.
        is_combined = set(settings.logs.patterns("clicks")) & set(settings.logs.patterns("page_views"))
        if log == "clicks" and (stated.columns.get("clicked") or (is_combined and not self.where)):
            self.required.append("clicked")

    def find(self, header: Sequence[str]) -> dict[str, int]:
        """Where each of our columns is in the header."""
        places = {name: column_index(spelled, header) for name, spelled in self.spelled.items()}
        return {name: place for name, place in places.items() if place is not None}

    def missing(self, header: Sequence[str]) -> list[str]:
        found = self.find(header)
        excused = self.layout.listed if "item_ids" in found and "item_id" not in found else ()
        return [name for name in self.required if name not in found and name not in excused]

    def require(self, file: LogFile, header: Sequence[str]) -> None:
        has = f"(its columns: {', '.join(header)[:300]!r})"
        if missing := self.missing(header):
            name = missing[0]
            absent = f', or {name} = "" if there is none' if name in self.layout.dispensable else ""
            raise file.unreadable(
                f"it has no column {', '.join(self.spelled[name] or name for name in missing)} {has}",
                f'If it goes by another name, set {name} = "that name" under [logs.{self.log}.columns]{absent}',
            )
        for name in self.where:
            if column_index(name, header) is None:
                raise file.unreadable(f"it has no column {name} {has}", f"Fix logs.{self.log}.where")
