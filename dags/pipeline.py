"""What one home's DAGs share: their names and defaults, and the call that runs a step."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Asset, Param

from . import scheduling
from .connections import variables_from
from .options import Options
from .runners import Runner, Step, log
from .webhook import post

try:
    from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
except ImportError:  # before Airflow 3.2
    from airflow.exceptions import AirflowFailException, AirflowSkipException  # type: ignore[no-redef]

__all__ = ["DAY", "AirflowSkipException", "LogsAreLate", "Pipeline"]

DAY = {"day": Param(None, type=["null", "string"], format="date", description="For a manual run. Default: yesterday.")}
WEBHOOK = "airflow.webhook"

_homes: dict[str, Path] = {}


class LogsAreLate(Exception):
    pass


class Pipeline:
    def __init__(self, home: Path, name: str, runner: Runner, connections: dict[str, str]) -> None:
        if _homes.setdefault(name, home) != home:
            raise ValueError(f"{_homes[name]} and {home} are both loaded as {name!r}. Give each its own name=.")
        self.home, self.name, self.runner, self.connections = home, name, runner, connections
        self.options = Options.read(home)
        self.checked_logs, self.samples, self.release = (
            Asset(f"{name}_{kind}") for kind in ("checked_logs", "samples", "release")
        )
        # Sensors release their worker between polls.
        self.waiting: dict[str, Any] = {"mode": "reschedule", "poke_interval": self.options.airflow.poll_seconds}

    def dag_arguments(self, kind: str, doc: str | None) -> dict[str, Any]:
        options = self.options.airflow
        return {
            "dag_id": f"{self.name}_{kind}",
            "doc_md": doc,
            "tags": sorted({"coclick", self.name}),
            "catchup": False,
            "default_args": {
                "owner": "coclick",
                "retries": options.retries,
                "retry_delay": timedelta(minutes=options.retry_minutes),
                "execution_timeout": timedelta(minutes=options.timeout_minutes),
                "email": options.emails or None,
                "email_on_retry": False,
                "on_failure_callback": self._post_failure if options.webhook or WEBHOOK in self.connections else None,
            },
        }

    def day(self) -> str:
        return scheduling.data_day(self.options)

    def run(self, step: str, **options: Any) -> Any:
        """Return the step's result, or raise its error."""
        outcome = self.runner.run(
            Step(step, self.home, {"day": self.day(), **options}, variables_from(self.connections))
        )
        if outcome["status"] == "done":
            return outcome["result"]
        if outcome["status"] == "waiting":
            raise LogsAreLate(outcome["error"])
        for line in outcome["error"].splitlines():
            log.error("%s", line)
        # If someone has to fix the cause, a retry would only delay the alert.
        raise (AirflowFailException if outcome["status"] == "failed" else RuntimeError)(outcome["error"])

    def announce(self, asset: Asset, metadata: dict[str, Any], day: str | None = None) -> None:
        scheduling.announce(asset, day or self.day(), metadata)

    def announce_release(self, task_id: str, release: Any) -> TriggerDagRunOperator:
        """A partitioned run's events always carry its key, and a plain `schedule=[asset]` ignores such events."""
        return TriggerDagRunOperator(
            task_id=task_id,
            trigger_dag_id=f"{self.name}_release",
            trigger_run_id=release,
            logical_date=None,
            skip_when_already_exists=True,
            doc_md=f"Start `{self.name}_release`, once for each release.",
        )

    def _post_failure(self, context: Any) -> None:
        if WEBHOOK in self.connections:
            (url,) = variables_from({WEBHOOK: self.connections[WEBHOOK]}).values()
        elif webhook := self.options.airflow.webhook:
            url = webhook.get_secret_value()
        task, cause = context["ti"], context.get("exception") or "see its log"
        post(url, f"{task.dag_id}.{task.task_id} failed in run {task.run_id}: {cause}")
