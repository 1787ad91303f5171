"""Where the lake and the releases are kept, and for how long."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from coclick.settings.section import Section
from coclick.utils.urls import PASSWORD


def folder_url(url: str) -> str:
    """It is shown in messages and recorded, so it may hold no secret."""
    if PASSWORD.search(url) or "?" in url:
        raise ValueError("a URL may hold no password or token; put those in the environment (docs/object-storage.md)")
    if not re.match(r"\w+://.*[^/]", url):
        raise ValueError("it must be a URL such as s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or abfs://CONTAINER/FOLDER")
    return url.rstrip("/")


FolderUrl = Annotated[str, AfterValidator(folder_url)]


class Storage(Section):
    lake: FolderUrl | None = None
    releases: FolderUrl | None = None


class Retention(Section):
    # None keeps every day: the lake may hold the only copy of logs that were rotated away.
    lake_days: PositiveInt | None = None
    model_days: PositiveInt = 30
    # For a query or a build that began before a file was replaced.
    replaced_hours: float = Field(12, ge=0)
    # For requests that read the pointer just before it moved.
    generation_minutes: float = Field(10, ge=0)
