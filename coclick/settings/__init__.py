"""Settings: defaults, then coclick.toml, then the environment. docs/settings.md describes each."""

import difflib
import json
import os
import re
import tomllib
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, JsonConfigSettingsSource, SettingsConfigDict, SettingsError

from coclick.dags.options import Airflow, models_to_train
from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR, MODEL_INPUTS, ONLINE_MODELS
from coclick.settings.checks import Checks
from coclick.settings.learning import Gate, Training
from coclick.settings.logs import Logs
from coclick.settings.outcomes import Outcome
from coclick.settings.section import Name
from coclick.settings.serving import Serving, StoreUrl
from coclick.settings.spark import Spark
from coclick.settings.storage import Retention, Storage
from coclick.settings.tables import Features, Graph
from coclick.utils.digest import digest
from coclick.utils.object_storage import object_exists

SETTINGS_FILE = "coclick.toml"
# The variable that names a JSON file of settings, such as a mounted secret.
EXTRA_SETTINGS = "COCLICK_EXTRA_SETTINGS"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COCLICK_", env_nested_delimiter="__", extra="forbid", frozen=True)

    timezone: ZoneInfo = ZoneInfo("UTC")
    engine: Literal["duckdb", "spark"] = "duckdb"
    memory: Annotated[str, Field(pattern=r"(?i)^\d+(\.\d+)? ?[MGT]i?B$")] | None = None
    database: SecretStr | None = None
    online_store: StoreUrl | None = None
    logs: Logs = Logs()
    checks: Checks = Checks()
    graph: Graph = Graph()
    features: Features = Features()
    outcomes: dict[Name, Outcome] = {}
    training: Training = Training()
    gate: Gate = Gate()
    serving: Serving = Serving()
    storage: Storage = Storage()
    spark: Spark = Spark()
    retention: Retention = Retention()
    airflow: Airflow = Airflow()

    _home: Path
    _features_path: Path
    # A dry run reads object storage, and must write nothing there.
    _is_dry_run: bool = False

    @classmethod
    def load(cls, home: str | Path | None = None) -> Self:
        """Read the home given, else COCLICK_HOME, else the current folder."""
        return cls._read(_folder_of(home), needs_file=True)

    @classmethod
    def for_serving(cls, home: str | Path | None = None) -> Self:
        """With the store and the releases' URL in the environment, no file is needed, and the home is a cache."""
        folder = _folder_of(home)
        if folder.is_dir() and not (folder / SETTINGS_FILE).exists():
            settings = cls._read(folder, needs_file=False)
            if settings.online_store and settings.storage.releases:
                caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "coclick")
                settings._home = caches / digest(settings.storage.releases)
                settings._home.mkdir(mode=0o700, parents=True, exist_ok=True)
                return settings
        return cls.load(home)

    @classmethod
    def _read(cls, folder: Path, needs_file: bool) -> Self:
        file = folder / SETTINGS_FILE
        if (extra := os.environ.get(EXTRA_SETTINGS)) and not Path(extra).is_file():
            raise CoclickError(f"{EXTRA_SETTINGS} names {extra}, which is not a file.")
        try:
            text = file.read_text(encoding="utf-8-sig") if needs_file else ""
            settings = cls(**_reject_private_keys(tomllib.loads(text), file))
        except FileNotFoundError, NotADirectoryError:
            raise CoclickError(
                f"{folder} is not a Coclick home: it has no {SETTINGS_FILE}. "
                "Name a home with --home or COCLICK_HOME, or make one with `coclick init`."
            ) from None
        except json.JSONDecodeError as error:
            raise CoclickError(f"{extra} is not valid JSON: {error}") from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise CoclickError(f"{file} is not valid TOML: {error}") from None
        except ValidationError as error:
            problems = "; ".join(_explain(problem) for problem in error.errors())
            raise CoclickError(f"{problems}. Fix {file} or the COCLICK_ variables.") from None
        except SettingsError as error:
            raise CoclickError(f"A COCLICK_ variable cannot be read ({error}). Write lists as JSON.") from None
        settings._home, settings._features_path = folder, folder / "features"
        return settings

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        extra = JsonConfigSettingsSource(cls, os.environ.get(EXTRA_SETTINGS) or None, "utf-8")
        return sources["env_settings"], extra, sources["init_settings"]

    @model_validator(mode="after")
    def _sections_in_environment_exist(self) -> Self:
        # pydantic-settings ignores a variable whose section is misspelt.
        for variable in os.environ:
            match = re.match(r"COCLICK_([A-Z]+)__", variable)
            if match and match[1].lower() not in type(self).model_fields:
                raise ValueError(f"{variable} names no setting")
        return self

    @model_validator(mode="after")
    def _models_exist(self) -> Self:
        variants = self.training.variants
        online = [*ONLINE_MODELS, ITEM_CTR, *(name for name in variants if variants[name].model in ONLINE_MODELS)]
        named = {f"serving.{setting}": [name] for setting, name in self.serving.answering.items()}
        for setting, names in (
            {"training.models": self.training.models, "serving.shadow": self.serving.shadow} | named
        ).items():
            for name in (name for name in names if name not in online):
                exists = name in MODEL_INPUTS or name in variants
                problem = f"{name} is for experiments only" if exists else f"there is no model or variant {name!r}"
                raise ValueError(f"in {setting}, {problem}; choose from {', '.join(online)}")
        return self

    @property
    def trained_models(self) -> list[str]:
        return models_to_train(self.training.model_dump(), self.serving.model_dump())

    @property
    def on_request_models(self) -> list[str]:
        """The trained models that the gate must not make the default."""
        return [name for name in self.trained_models if name in self.serving.shadow or name not in self.training.models]

    @property
    def home(self) -> Path:
        return self._home

    @property
    def is_stateless(self) -> bool:
        """Whether all it stores is in PostgreSQL and buckets, so that any folder with these settings is the home."""
        return bool(self.database and self.storage.lake and self.storage.releases)

    def in_folder(self, folder: Path) -> Self:
        """These settings for a home in another folder, with a SQLite ledger and the same logs."""
        copy = self.model_copy(update={"database": None, "logs": self.logs.model_copy(update={"path": self.logs_path})})
        copy._home = folder
        return copy

    @property
    def logs_path(self) -> Path | str:
        """A folder, or a URL in object storage."""
        path = self.logs.path
        return self.home / path.expanduser() if isinstance(path, Path) else path

    def exists_in_logs(self, name: str = "") -> bool:
        """Whether this name exists under logs.path. With no name, whether logs.path itself exists."""
        path = self.logs_path
        return (path / name).exists() if isinstance(path, Path) else object_exists(f"{path}/{name}")

    @property
    def features_path(self) -> Path:
        """The folder of the SQL features."""
        return self._features_path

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
        return not self.logs.marker or self.exists_in_logs(self.logs.marker.replace("{day}", str(day)))


def _folder_of(home: str | Path | None) -> Path:
    return Path(home or os.environ.get("COCLICK_HOME") or ".").expanduser().resolve()


def _reject_private_keys(table: dict[str, Any], file: Path) -> dict[str, Any]:
    # BaseSettings would treat keys such as `_env_file` as options of its own.
    for key in table:
        if key.startswith("_"):
            raise CoclickError(f"Unknown setting {key}. Fix {file}.")
    return table


def _explain(problem: Any) -> str:
    path = [str(part) for part in problem["loc"]]
    if problem["type"] != "extra_forbidden":
        return f"Bad setting {'.'.join(path)}".rstrip() + f": {problem['msg'].removeprefix('Value error, ')}"
    section: Any = Settings
    for name in path[:-1]:
        # The names in a table of sections, such as [outcomes.NAME], are the user's.
        section = get_args(section)[1] if get_origin(section) is dict else section.model_fields[name].annotation
    suggestions = difflib.get_close_matches(path[-1], section.model_fields, n=1)
    return f"Unknown setting {'.'.join(path)}" + (f" (did you mean {suggestions[0]}?)" if suggestions else "")
