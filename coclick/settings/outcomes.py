"""What can come of an impression, besides a click."""

from typing import Self

from pydantic import Field, model_validator

from coclick.settings.logs import EventLog


class Outcome(EventLog):
    """A flag in `column` of the page or click log, or a log of its own in `files` or a table."""

    column: str | None = None
    window_days: int = Field(7, ge=1, le=90)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.column) == bool(self.files or self.is_table):
            raise ValueError("give either `column` or `files`, or else a `table`")
        if self.column and (others := self.model_fields_set - {"column"}):
            raise ValueError(f"{min(others)} goes with `files`, not with `column`")
        return self
