"""Object storage for the lake and the releases."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from coclick.settings.section import Section

S3Url = Annotated[str, StringConstraints(pattern=r"^s3://[^/]"), AfterValidator(lambda url: url.rstrip("/"))]


class Storage(Section):
    lake: S3Url | None = None
    releases: S3Url | None = None
