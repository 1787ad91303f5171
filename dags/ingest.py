"""Each night: wait for the day's logs, store them, and check them. `reingest` and `accept` mend a day."""

from typing import Any

from airflow.sdk import Param, dag, get_current_context, task

from .pipeline import DAY, AirflowSkipException, LogsAreLate, Pipeline
from .runners import log
from .scheduling import nightly

PARAMS = DAY | {
    "reingest": Param(False, type="boolean", description="Replace the stored day with what its files now hold."),
    "accept": Param(
        None, type=["null", "string"], description="Why to continue past this failed, held or missing day."
    ),
}


def _mending() -> dict[str, Any]:
    return {name: get_current_context()["params"][name] for name in ("reingest", "accept")}


def ingest_dag(pipeline: Pipeline) -> Any:
    # Runs overlap, so that one waiting for its logs does not delay the others.
    @dag(
        schedule=nightly(pipeline.options),
        max_active_runs=4,
        params=PARAMS,
        **pipeline.dag_arguments("ingest", __doc__),
    )
    def definition() -> None:
        @task.sensor(**pipeline.waiting)
        def wait_for_logs() -> bool:
            """Poll for the day's marker or, without one, ingest until its logs are in. Fail at the deadline."""
            try:
                if not any(_mending().values()):
                    pipeline.run("wait_for_logs")
            except LogsAreLate as error:
                log.info("%s", error)
                return False
            return True

        @task
        def ingest() -> dict[str, int]:
            """Store each new row as accepted, duplicate or quarantined, and apply the day's late events."""
            return pipeline.run("ingest", **_mending())

        @task(outlets=[pipeline.checked_logs])
        def check() -> None:
            """Check the day with Great Expectations. A day that fails goes no further, and is not retried."""
            profile = pipeline.run("check", **_mending())
            last_day = profile.pop("through")
            pipeline.announce(pipeline.checked_logs, profile, last_day)

        @task(outlets=[pipeline.checked_logs], trigger_rule="all_done", on_failure_callback=None)
        def earlier_days() -> None:
            """If this day is blocked, still release the days before it."""
            if any(_mending().values()) or not pipeline.run("earlier_days"):
                raise AirflowSkipException("No earlier day is waiting.")
            pipeline.announce(pipeline.checked_logs, {})

        wait_for_logs() >> ingest() >> [check(), earlier_days()]

    return definition()
