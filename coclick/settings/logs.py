"""Where the logs are, and how they are read."""

import codecs
import re
from datetime import date
from pathlib import Path, PurePath
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PositiveInt,
    SecretStr,
    model_validator,
)

from coclick.dags.options import GRACE_MINUTES
from coclick.feature_types import COLUMN_TYPES
from coclick.settings.section import Section
from coclick.settings.storage import folder_url


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"there is no encoding {name!r}; try utf-8, utf-16 or cp1252") from None


def _patterns(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _relative_pattern(pattern: str) -> str:
    path = PurePath(pattern)
    if not path.parts or path.is_absolute() or ".." in path.parts or any("**" in p and p != "**" for p in path.parts):
        raise ValueError(f'{pattern!r} is not a pattern below logs.path, such as "clicks" or "*/clicks-*.csv"')
    return pattern


def _folder_or_url(value: object) -> Path | str:
    if not isinstance(value, str | Path):
        raise ValueError("it must be a folder or a URL")
    if isinstance(value, str) and re.match(r"[\w+]+://", value) and not value.startswith("file://"):
        return folder_url(value)
    return Path(str(value).removeprefix("file://"))


def _numbered(names: object) -> object:
    return {name: number for number, name in enumerate(names, 1)} if isinstance(names, list) else names


def _known_types(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    for name in columns.keys() - set(COLUMN_TYPES):
        raise ValueError(f"{name} is neither a setting nor a type; the types are {', '.join(COLUMN_TYPES)}")
    return columns


ColumnsByType = Annotated[dict[str, list[str]], AfterValidator(_known_types)]
Location = Annotated[Path | str, PlainValidator(_folder_or_url)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Header = Annotated[dict[str, PositiveInt], BeforeValidator(_numbered)]
Patterns = Annotated[list[Annotated[str, AfterValidator(_relative_pattern)]], BeforeValidator(_patterns)]


class Log(Section):
    files: Patterns | None = None
    columns: dict[str, str] = {}
    encoding: Encoding | None = None
    decimal_mark: Literal[".", ","] | None = None
    header: Header = {}
    quotes: bool = True
    query: str | None = None
    database: SecretStr | None = None
    catalog: str | None = None
    table: str | None = None
    select: str | None = None

    @model_validator(mode="after")
    def _has_at_most_one_source(self) -> Self:
        if sum(source is not None for source in (self.files, self.table, self.select)) > 1:
            raise ValueError("give only one of `files`, `table` and `select`")
        if (self.database or self.catalog) and not self.is_table:
            raise ValueError("name the `table` to read, or give a `select`")
        return self

    @property
    def is_table(self) -> bool:
        """Whether it is in a database or a catalog, and not under logs.path."""
        return bool(self.table or self.select)


class EventLog(Log):
    time_column: str | None = None
    time_format: str | None = None
    where: dict[str, str] = {}


class CandidateLog(EventLog):
    item: ColumnsByType = {}


class PageLog(CandidateLog):
    first_position: int = Field(1, ge=0, le=1)
    request: ColumnsByType = {}


class AttributeLog(Log):
    """Its other keys are types, each with a list of columns."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[str]]

    categorical: list[str] = []
    numeric: list[str] = []
    ignore: list[str] = []

    @model_validator(mode="after")
    def _has_known_types(self) -> Self:
        _known_types(self.types)
        return self

    @property
    def types(self) -> dict[str, list[str]]:
        return {"categorical": self.categorical, "numeric": self.numeric, **self.__pydantic_extra__}


class Logs(Section):
    path: Location = Path("logs")
    database: SecretStr | None = None
    catalog: str | None = None
    lookback_days: int = Field(30, ge=0)
    start: date = date(2000, 1, 1)
    grace_minutes: int = Field(GRACE_MINUTES, ge=0)
    marker: str | None = None
    late_days: int = Field(3, ge=0)
    max_user_clicks: PositiveInt = 1000
    time_format: str | None = None
    encoding: Encoding = "utf-8"
    clicks: EventLog = EventLog()
    page_views: PageLog = PageLog()
    candidates: CandidateLog = CandidateLog()
    items: AttributeLog = AttributeLog()
    users: AttributeLog = AttributeLog()

    def of(self, log: str) -> Log:
        return getattr(self, log)

    def patterns(self, log: str) -> list[str]:
        """Where a log's files are: by default, in the folder of its name."""
        files = self.of(log).files
        return [log] if files is None and not self.of(log).is_table else files or []
