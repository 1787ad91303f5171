"""Where the lake and the releases are kept, and for how long."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt, StringConstraints

from coclick.settings.section import Section

S3Url = Annotated[str, StringConstraints(pattern=r"^s3://[^/]"), AfterValidator(lambda url: url.rstrip("/"))]


class Storage(Section):
    lake: S3Url | None = None
    releases: S3Url | None = None


class Retention(Section):
    # None keeps every day: the lake may hold the only copy of logs that were rotated away.
    lake_days: PositiveInt | None = None
    model_days: PositiveInt = 30
    # For a query or a build that began before a file was replaced.
    replaced_hours: float = Field(12, ge=0)
    # For requests that read the pointer just before it moved.
    generation_minutes: float = Field(10, ge=0)
