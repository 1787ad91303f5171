"""Settings: defaults, then coclick.toml, then the environment. docs/settings.md describes each."""

import codecs
import difflib
import os
import re
import tomllib
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from coclick.errors import CoclickError
from coclick.model_inputs import MODEL_INPUTS, ONLINE_MODELS

SETTINGS_FILE = "coclick.toml"

Share = Annotated[float, Field(ge=0, le=1)]


def _known_model(name: str) -> str:
    if name not in ONLINE_MODELS:
        fault = f"{name} is for experiments only" if name in MODEL_INPUTS else f"there is no model {name!r}"
        raise ValueError(f"{fault}; choose from {', '.join(ONLINE_MODELS)}")
    return name


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"there is no encoding {name!r}; try utf-8, utf-16 or cp1252") from None


ModelName = Annotated[str, AfterValidator(_known_model)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class EventLog(Section):
    columns: dict[str, str] = {}


class AttributeLog(EventLog):
    categorical: list[str] = []
    numeric: list[str] = []
    ignore: list[str] = []


class Logs(Section):
    path: Path = Path("logs")
    start: date = date(2000, 1, 1)
    grace_minutes: int = Field(60, ge=0)
    marker: str | None = None
    late_days: int = Field(3, ge=0)
    max_user_clicks: PositiveInt = 1000
    time_format: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    clicks: EventLog = EventLog()
    page_views: EventLog = EventLog()
    candidates: EventLog = EventLog()
    items: AttributeLog = AttributeLog()
    users: AttributeLog = AttributeLog()


class Checks(Section):
    max_quarantined: Share = 0.05
    min_volume: Share = 0.25
    min_joined: Share = 0.2


class Graph(Section):
    days: int = Field(30, ge=1, le=366)
    window: int = Field(3, ge=1, le=100)
    session_gap_minutes: int = Field(30, ge=0)
    query_similarity: Share = 0.3
    user_cap: PositiveInt = 5
    neighbors: int = Field(20, ge=1, le=1000)


class Features(Section):
    history: int = Field(20, ge=1, le=1000)
    page_context: int = Field(10, ge=0, le=1000)
    candidates: int = Field(60, ge=0, le=10_000)
    attribution_minutes: int = Field(30, ge=0, lt=24 * 60)
    freshness: Literal["daily", "realtime"] = "daily"
    smoothing: float = Field(50, gt=0)


class Network(Section):
    width: PositiveInt = 32
    layers: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    attention: PositiveInt = 32
    dropout: float = Field(0, ge=0, lt=1)
    position: bool = True
    depth: int = Field(2, ge=0, le=3)
    neighbors: PositiveInt = 20
    co_clicks: bool = True
    k1: PositiveInt = 3
    k2: PositiveInt = 10
    without: Literal["explicit", "implicit", "aiau"] | None = None


class Training(Section):
    models: list[ModelName] = ["gin", "dcin"]
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: int = Field(0, ge=0)
    days: PositiveInt = 30
    epochs: PositiveInt = 4
    batch_rows: PositiveInt = 1024
    learning_rate: float = Field(0.002, gt=0)
    embedding_learning_rate: float = Field(0.03, gt=0)
    min_count: PositiveInt = 2
    evict_days: PositiveInt = 60
    negatives: float = Field(1, gt=0, le=1)
    checkpoint_minutes: float = Field(5, ge=0)
    full_every_days: PositiveInt | None = None
    launcher: list[str] = []
    network: Network = Network()


class Gate(Section):
    holdout: float = Field(0.1, gt=0, le=1)
    margin: float = Field(0.005, ge=0)
    calibration: float = Field(0.1, ge=0)


class Serving(Section):
    model: ModelName | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COCLICK_", env_nested_delimiter="__", extra="forbid", frozen=True)

    timezone: ZoneInfo = ZoneInfo("UTC")
    engine: Literal["duckdb"] = "duckdb"
    memory: Annotated[str, Field(pattern=r"(?i)^\d+(\.\d+)? ?[MGT]i?B$")] | None = None
    logs: Logs = Logs()
    checks: Checks = Checks()
    graph: Graph = Graph()
    features: Features = Features()
    training: Training = Training()
    gate: Gate = Gate()
    serving: Serving = Serving()

    _home: Path

    @classmethod
    def load(cls, home: str | Path | None = None) -> Self:
        """Read the home given, else COCLICK_HOME, else the current folder."""
        folder = Path(home or os.environ.get("COCLICK_HOME") or ".").expanduser().resolve()
        file = folder / SETTINGS_FILE
        try:
            settings = cls(**_plain_keys(tomllib.loads(file.read_text(encoding="utf-8-sig")), file))
        except (FileNotFoundError, NotADirectoryError):
            raise CoclickError(
                f"{folder} is not a Coclick home: it has no {SETTINGS_FILE}. "
                "Name a home with --home or COCLICK_HOME, or make one with `coclick init`."
            ) from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise CoclickError(f"{file} is not valid TOML: {error}") from None
        except ValidationError as error:
            problems = "; ".join(_explain(problem) for problem in error.errors())
            raise CoclickError(f"{problems}. Mend {file} or the COCLICK_ variables.") from None
        except SettingsError as error:
            raise CoclickError(f"A COCLICK_ variable cannot be read ({error}). Write lists as JSON.") from None
        settings._home = folder
        return settings

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _sections_in_environment_exist(self) -> Self:
        # pydantic-settings passes over a variable whose section is misspelt.
        for variable in os.environ:
            found = re.match(r"COCLICK_([A-Z]+)__", variable)
            if found and found[1].lower() not in type(self).model_fields:
                raise ValueError(f"{variable} names no setting")
        return self

    @property
    def home(self) -> Path:
        return self._home

    @property
    def logs_path(self) -> Path:
        return self.home / self.logs.path.expanduser()

    @property
    def releases_path(self) -> Path:
        return self.home / "releases"

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.timezone).astimezone(UTC)

    def end_of(self, day: date) -> datetime:
        return self.start_of(day + timedelta(days=1))

    def is_finished(self, day: date) -> bool:
        """Whether the day's logs can be taken as complete."""
        if datetime.now(UTC) < self.end_of(day) + timedelta(minutes=self.logs.grace_minutes):
            return False
        return not self.logs.marker or (self.logs_path / self.logs.marker.replace("{day}", str(day))).exists()


def _plain_keys(table: dict[str, Any], file: Path) -> dict[str, Any]:
    # BaseSettings would take `_env_file` and its like as instructions.
    for key in table:
        if key.startswith("_"):
            raise CoclickError(f"Unknown setting {key}. Mend {file}.")
    return table


def _explain(problem: Any) -> str:
    path = [str(part) for part in problem["loc"]]
    if problem["type"] != "extra_forbidden":
        return f"Bad setting {'.'.join(path)}".rstrip() + f": {problem['msg'].removeprefix('Value error, ')}"
    section: Any = Settings
    for name in path[:-1]:
        section = section.model_fields[name].annotation
    close = difflib.get_close_matches(path[-1], section.model_fields, n=1)
    return f"Unknown setting {'.'.join(path)}" + (f" (did you mean {close[0]}?)" if close else "")
