"""What the three DAGs share. Airflow parses these files often, so the pipeline is imported only when a task runs."""

from datetime import date, datetime, timedelta
from typing import Any

from airflow.sdk import Asset, Param, get_current_context
from airflow.sdk.exceptions import AirflowFailException

from coclick.errors import CoclickError
from coclick.settings import Settings

settings = Settings.load()

CHECKED_LOGS = Asset("coclick_checked_logs")
SAMPLES = Asset("coclick_samples")
RELEASE = Asset("coclick_release")

COMMON: dict[str, Any] = {
    "tags": ["coclick"],
    "catchup": False,
    "max_active_runs": 1,
    "default_args": {"retries": 2, "retry_delay": timedelta(minutes=5)},
    "params": {
        "day": Param(None, type=["null", "string"], format="date", description="For a manual run. Default: yesterday.")
    },
}


def data_day() -> date:
    """The run's partition. Airflow's logical date is not the day of the data, and a manual run has no partition."""
    context = get_current_context()
    named = context.get("partition_key") or context["params"]["day"]
    return date.fromisoformat(named) if named else datetime.now(settings.timezone).date() - timedelta(days=1)


def step(name: str, *arguments: Any) -> Any:
    """Call the function of this name in coclick.pipeline.steps."""
    from coclick.pipeline import steps

    try:
        return getattr(steps, name)(settings, *arguments)
    except CoclickError as error:
        # Its cause is one that somebody has to mend, so a retry would only delay the alarm.
        raise AirflowFailException(str(error)) from None


def announce(asset: Asset, facts: dict[str, Any]) -> None:
    """Put the day, and some facts about it, on the task's asset event."""
    context = get_current_context()
    event = context["outlet_events"][asset]
    event.extra = facts
    if not context.get("partition_key"):
        event.add_partitions(str(data_day()))
