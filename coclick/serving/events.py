"""Schemas of live events, and the size limits of a request."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    model_validator,
)

from coclick.serving.fields import MAX_NAME_LENGTH
from coclick.spec.limits import CLOCK_SKEW, MAX_ATTRIBUTES, MAX_ID_LENGTH, MAX_QUERY_LENGTH

MAX_ITEMS = 10_000
MAX_EVENTS = 1000
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


def _int_to_str(value: Any) -> Any:
    return str(value) if type(value) is int else value


def require_plausible(time: datetime, ahead: timedelta = timedelta(days=366)) -> datetime:
    """A time from a wrong clock, or in the wrong unit, can overflow when converted to the home's time zone."""
    if not EARLIEST <= time <= datetime.now(UTC) + ahead:
        limit = f"{ahead.days} days" if ahead.days else f"{ahead.seconds // 60} minutes"
        raise ValueError(f"it is before {EARLIEST.year}, or more than {limit} in the future")
    return time


Id = Annotated[
    str,
    StringConstraints(strict=True, min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_int_to_str, json_schema_input_type=str | int),
]
Ids = Annotated[list[Id], Field(max_length=MAX_ITEMS, fail_fast=True)]
Name = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH)]
Scalar = (
    Annotated[str, StringConstraints(max_length=MAX_QUERY_LENGTH)]
    | bool
    | Annotated[int, Field(ge=-(2**63), lt=2**63)]
    | float
)
# Of a field or an attribute.
Value = Scalar | date | datetime | Annotated[list[Scalar], Field(max_length=MAX_ITEMS)] | None
Time = Annotated[AwareDatetime, AfterValidator(lambda time: require_plausible(time, CLOCK_SKEW))]


class StrictModel(BaseModel, extra="forbid"):
    pass


class PageItems(StrictModel):
    """The items of a page, top first. Give `positions` only if they have gaps or ties."""

    item_ids: Ids
    positions: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(max_length=MAX_ITEMS)] | None = None

    @model_validator(mode="after")
    def _has_a_position_for_each_item(self) -> Self:
        if self.positions is not None and len(self.positions) != len(self.item_ids):
            raise ValueError("positions must be as long as item_ids")
        return self


class PageView(PageItems):
    """A page, stored for later clicks that carry its `request_id`."""

    type: Literal["page_view"] = "page_view"
    request_id: Id


class Click(StrictModel):
    """Its context comes from `page`, else from the page view with its `request_id`."""

    type: Literal["click"] = "click"
    user_id: Id
    item_id: Id
    event_time: Time = Field(default_factory=lambda: datetime.now(UTC), description="Default: now.")
    request_id: Id | None = None
    page: Annotated[
        PageItems | None,
        BeforeValidator(
            lambda page: {"item_ids": page} if isinstance(page, list | tuple) else page,
            json_schema_input_type=Ids | PageItems | None,
        ),
    ] = None


class Item(StrictModel):
    """An item that is too new for the release. Its attributes have the names that they have in the items' log."""

    type: Literal["item"] = "item"
    item_id: Id
    attributes: Annotated[dict[Name, Value], Field(max_length=MAX_ATTRIBUTES)]


def _default_to_click(event: Any) -> Any:
    return {"type": "click", **event} if isinstance(event, dict) else event


Event = Annotated[Click | PageView | Item, Field(discriminator="type"), BeforeValidator(_default_to_click)]


class Events(StrictModel):
    events: Annotated[list[Event], Field(max_length=MAX_EVENTS, fail_fast=True)]


def first_error(errors: Any) -> str:
    """Names the field, and never echoes its value."""
    field = ".".join(str(part)[:50] for part in errors[0]["loc"] if part != "body")
    return f"{field or 'body'}: {errors[0]['msg'].removeprefix('Value error, ')[:200]}"
