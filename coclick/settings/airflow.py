"""When and how the DAGs run."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, SecretStr

from coclick.settings.section import Section


def _daily(cron: str) -> str:
    if not re.fullmatch(r"[0-5]?\d ([01]?\d|2[0-3]) \* \* \*", cron):
        raise ValueError('each run is one day, so it must be a daily cron line, such as "30 2 * * *"')
    return cron


class Airflow(Section):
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
