"""A feature's declaration. Its lake column, Feast field, request field and tensor all follow from it."""

import re
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from coclick.feature_types import feature_type

# What one value describes: a page, one shown item of a page, an item, or a user.
Entity = Literal["request", "impression", "item", "user"]
Source = Literal["time", "page_views", "candidates", "items", "users", "counter", "sql"]
CLICK = "click"
KEY_SEPARATOR = "\x1f"


def identifier_of(name: str) -> str:
    """`Page Type` and `page.type` are both page_type."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


class Feature(BaseModel, frozen=True):
    name: str
    entity: Entity
    type: str  # a module of coclick/feature_types/
    source: Source
    origin: str = ""  # the log's column or the SQL file that it comes from
    by: tuple[str, ...] = ()  # a counter's keys
    labels: tuple[str, ...] = ()  # the names of a counter's values, in order

    @cached_property
    def column(self) -> str:
        """In item_features for an item's feature, and otherwise in samples, where an impression's is a list."""
        return f"{self.entity}_{self.name}"

    @property
    def sql_type(self) -> str:
        """Of one value."""
        return feature_type(self.type).sql_type

    @property
    def sample_type(self) -> str:
        return self.sql_type + "[]" * (self.entity == "impression")

    @cached_property
    def is_field(self) -> bool:
        """Whether a server must send it with each request."""
        return self.source in ("page_views", "candidates")

    @property
    def log_column(self) -> str:
        """A field's column in its log's table. Files written under another type must not be read as this one."""
        return f"{self.column}_{self.type}"

    @property
    def reference_column(self) -> str | None:
        """In samples: a numeric candidate field's values for all the request's candidates, in ascending order."""
        return f"candidates_{self.name}" if (self.source, self.type) == ("candidates", "numeric") else None

    @cached_property
    def counter_table(self) -> str:
        """A counter by user is this column of user_features, a map from its other keys. Any other is this table."""
        return f"counter_{self.name}"

    @property
    def is_by_user(self) -> bool:
        return "user_id" in self.by

    @cached_property
    def key_parts(self) -> list[str]:
        """Their values, joined by KEY_SEPARATOR, are the counter's key. If one is missing, so is the counter."""
        return [key for key in self.by if key != "user_id"]


# In the home's time zone, as text: hours from "0", and weekdays from "1" for Monday. They come from the event's time.
TIME_FEATURES = [
    Feature(name=name, entity="request", type="categorical", source="time") for name in ("hour", "weekday")
]


class OutcomeSpec(BaseModel, frozen=True):
    name: str
    column: str | None = None  # the flag's column in the page or click log's files, unless it has a log of its own
    window_days: int = 0

    @property
    def log(self) -> str:
        """The table of its own log."""
        return f"log_{self.name}"

    @property
    def log_column(self) -> str:
        """The flag's column in page_views and clicks."""
        return f"outcome_{self.name}"

    @property
    def table(self) -> str:
        """The impressions that it was attributed to, on the day that it became known."""
        return f"outcome_{self.name}"
