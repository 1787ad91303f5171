"""Shared by all the DAGs. Airflow parses these files often, so the pipeline is imported only when a task runs."""

from datetime import date, datetime, timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Asset, Param, get_current_context
from airflow.sdk.exceptions import AirflowFailException

from coclick.errors import CoclickError, Unavailable
from coclick.monitoring.alerts import alert
from coclick.settings import Settings

settings = Settings.load()
options = settings.airflow

CHECKED_LOGS = Asset("coclick_checked_logs")
SAMPLES = Asset("coclick_samples")
RELEASE = Asset("coclick_release")


def post_failure(context: Any) -> None:
    task, cause = context["ti"], context.get("exception") or "see its log"
    alert(settings, f"{task.dag_id}.{task.task_id} failed in run {task.run_id}: {cause}")


COMMON: dict[str, Any] = {
    "tags": ["coclick"],
    "catchup": False,
    "default_args": {
        "owner": "coclick",
        "retries": options.retries,
        "retry_delay": timedelta(minutes=options.retry_minutes),
        "execution_timeout": timedelta(minutes=options.timeout_minutes),
        "email": options.emails or None,
        "email_on_retry": False,
        "on_failure_callback": post_failure if options.webhook else None,
    },
    "params": {
        "day": Param(None, type=["null", "string"], format="date", description="For a manual run. Default: yesterday.")
    },
}

# Sensors release their worker between polls.
WAITING: dict[str, Any] = {"mode": "reschedule", "poke_interval": options.poll_seconds}


def data_day() -> date:
    """The run's partition. Airflow's logical date is not the day of the data, and a manual run has no partition."""
    context = get_current_context()
    if day := context.get("partition_key") or context["params"]["day"]:
        return date.fromisoformat(day)
    # Use the run's start time, so that its tasks agree on the day across midnight.
    started: datetime = context["dag_run"].run_after
    return started.astimezone(settings.timezone).date() - timedelta(days=1)


def step(name: str, *arguments: Any) -> Any:
    """Call the function of this name in coclick.pipeline.steps."""
    from coclick.pipeline import steps
    from coclick.release.ownership import require_owner

    try:
        require_owner(settings)
        return getattr(steps, name)(settings, *arguments)
    except Unavailable:
        raise
    except CoclickError as error:
        # Someone has to fix the cause, so a retry would only delay the alert.
        raise AirflowFailException(str(error)) from None


def announce_release(task_id: str, release: Any) -> TriggerDagRunOperator:
    """A partitioned run's events always carry its key, and a plain `schedule=[asset]` ignores such events."""
    return TriggerDagRunOperator(
        task_id=task_id,
        trigger_dag_id="coclick_release",
        trigger_run_id=release,
        logical_date=None,
        skip_when_already_exists=True,
        doc_md="Start `coclick_release`, once for each release.",
    )


def announce(asset: Asset, metadata: dict[str, Any]) -> None:
    """Attach the day and its metadata to the task's asset event."""
    context = get_current_context()
    event = context["outlet_events"][asset]
    event.extra = metadata
    if not context.get("partition_key"):
        event.add_partitions(str(data_day()))
