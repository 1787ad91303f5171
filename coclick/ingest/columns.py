"""Which columns each log has, and finding them in a file's header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.settings.logs import EventLog

EVENT_LOGS = ("clicks", "page_views", "candidates")
ATTRIBUTE_LOGS = ("items", "users")


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # The columns that one ordered list, item_ids, can stand in for.
    listed: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional + (("item_ids",) if self.listed else ())


LAYOUTS = {
    "clicks": Layout(("user_id", "item_id", "event_time"), ("request_id", "query", "revenue", "order_value")),
    "page_views": Layout(
        ("request_id", "user_id", "event_time", "item_id", "position"), ("query",), listed=("item_id", "position")
    ),
    "candidates": Layout(("request_id", "event_time", "item_id"), ("rank",), listed=("item_id",)),
    "items": Layout(("item_id",)),
    "users": Layout(("user_id",)),
}


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation, so that `User ID` is `user_id`."""
    return re.sub(r"[\W_]+", "", name).casefold()


class Columns:
    """One log's columns under the names that the settings give them."""

    def __init__(self, settings: Settings, log: str) -> None:
        self.log = log
        self.layout = LAYOUTS[log]
        section: EventLog = getattr(settings.logs, log)
        for name in section.columns.keys() - set(self.layout.names):
            raise CoclickError(
                f"Unknown setting logs.{log}.columns.{name}. Its keys are Coclick's names for the columns "
                f"({', '.join(self.layout.names)}), and its values are the file's."
            )
        self.spelled = {name: section.columns.get(name, name) for name in self.layout.names}

    def find(self, header: Sequence[str]) -> dict[str, int]:
        """Where each of our columns is in the header. An exact spelling wins over a loose one."""
        found = {}
        for name, spelled in self.spelled.items():
            loose = [place for place, cell in enumerate(header) if plain(cell) == plain(spelled)]
            if loose:
                found[name] = next((place for place in loose if header[place] == spelled), loose[0])
        return found

    def missing(self, header: Sequence[str]) -> list[str]:
        found = self.find(header)
        excused = self.layout.listed if "item_ids" in found and "item_id" not in found else ()
        return [name for name in self.layout.required if name not in found and name not in excused]
