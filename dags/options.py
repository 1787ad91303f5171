"""The settings that shape the DAGs, read from coclick.toml and the environment without the rest of Coclick."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, AliasPath, BaseModel, Field, PositiveFloat, SecretStr

DEFAULT_MODELS = ["gin", "dcin"]
GRACE_MINUTES = 60


def _daily(cron: str) -> str:
    if not re.fullmatch(r"[0-5]?\d ([01]?\d|2[0-3]) \* \* \*", cron):
        raise ValueError('each run is one day, so it must be a daily cron line, such as "30 2 * * *"')
    return cron


class Airflow(BaseModel, extra="forbid", frozen=True):
    schedule: Annotated[str, AfterValidator(_daily)] | None = None
    deadline_hours: float = Field(6, ge=0)
    # A busy scheduler fails a sensor that is due again before it has recorded the end of the previous poke.
    poll_seconds: float = Field(60, ge=10)
    retries: int = Field(2, ge=0)
    retry_minutes: float = Field(5, ge=0)
    timeout_minutes: PositiveFloat = 180
    training_timeout_minutes: PositiveFloat = 720
    training_queue: str | None = None
    training_pool: str | None = None
    emails: list[str] = []
    webhook: SecretStr | None = None
    database: SecretStr | None = None


class Options(BaseModel, hide_input_in_errors=True):
    airflow: Airflow = Airflow()
    timezone: ZoneInfo = ZoneInfo("UTC")
    grace_minutes: int = Field(GRACE_MINUTES, validation_alias=AliasPath("logs", "grace_minutes"))
    training: dict[str, Any] = {}
    serving: dict[str, Any] = {}

    @classmethod
    def read(cls, home: Path) -> Self:
        table = tomllib.loads((home / "coclick.toml").read_text(encoding="utf-8-sig"))
        if extra := os.environ.get("COCLICK_EXTRA_SETTINGS"):
            table = _merged(table, json.loads(Path(extra).read_bytes()))
        for variable, text in sorted(os.environ.items()):
            if variable.startswith("COCLICK_"):
                value: Any = json.loads(text) if text.startswith(("[", "{")) else text
                for name in reversed(variable.removeprefix("COCLICK_").lower().split("__")):
                    value = {name: value}
                table = _merged(table, value)
        return cls.model_validate(table)

    @property
    def models(self) -> list[str]:
        return models_to_train(self.training, self.serving)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {name: _merged(base.get(name), value) for name, value in changes.items()}


def models_to_train(training: dict[str, Any], serving: dict[str, Any]) -> list[str]:
    """training.models, the shadow models, and the variants that are named to answer."""
    answering = [serving.get("model"), *map((serving.get("ab") or {}).get, ("control", "treatment"))]
    variants = [name for name in answering if name in training.get("variants", {})]
    return list(
        dict.fromkeys([*training.get("models", DEFAULT_MODELS), *serving.get("shadow", []), *map(str, variants)])
    )
