"""How long old data, models and files are kept."""

from pydantic import Field, PositiveInt

from coclick.settings.section import Section


class Retention(Section):
    # None keeps every day: the lake may hold the only copy of logs that were rotated away.
    lake_days: PositiveInt | None = None
    model_days: PositiveInt = 30
    # For a query or a build that began before a file was replaced.
    replaced_hours: float = Field(12, ge=0)
    # For requests that read the pointer just before it moved.
    generation_minutes: float = Field(10, ge=0)
