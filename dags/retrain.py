"""When a day's samples are built: score it, train each model, and release those that pass the gate."""

from datetime import timedelta
from typing import Any

from airflow.sdk import Param, dag, get_current_context, task

from .pipeline import DAY, AirflowSkipException, Pipeline
from .scheduling import after

PARAMS = DAY | {"full_retrain": Param(False, type="boolean", description="Train from scratch.")}


def _days_in_progress(name: str) -> int:
    """Active runs of the two upstream DAGs, minus those waiting for their logs."""
    airflow = get_current_context()["ti"]
    runs = sum(airflow.get_dr_count(f"{name}_{kind}", states=["queued", "running"]) for kind in ("ingest", "features"))
    return runs - airflow.get_ti_count(f"{name}_ingest", task_ids=["wait_for_logs"], states=["up_for_reschedule"])


def retrain_dag(pipeline: Pipeline) -> Any:
    options = pipeline.options.airflow
    placement = {"queue": options.training_queue, "pool": options.training_pool}
    training: dict[str, Any] = {
        "execution_timeout": timedelta(minutes=options.training_timeout_minutes),
        **{name: value for name, value in placement.items() if value},
    }

    @dag(
        schedule=after(pipeline.samples), max_active_runs=1, params=PARAMS, **pipeline.dag_arguments("retrain", __doc__)
    )
    def definition() -> None:
        @task.sensor(timeout=3600 * options.deadline_hours, soft_fail=True, **pipeline.waiting)
        def wait_for_backfill() -> bool:
            """Let other days finish first, so that a backfill retrains once. Its later runs have nothing to do."""
            return _days_in_progress(pipeline.name) <= 0

        @task(trigger_rule="all_done")
        def evaluate() -> None:
            """Score the day with the models that served it, and alert if their quality fell."""
            pipeline.run("evaluate")

        @task(trigger_rule="all_done", **training)
        def train(model: str) -> str | None:
            """Train on the pages that the live model has not seen."""
            is_full = get_current_context()["params"]["full_retrain"]
            return pipeline.run("train", model=model, full_retrain=is_full)[model]

        @task
        def validate(model: str) -> dict[str, Any] | None:
            """Compare the new model with item CTR and the live models, on pages that none has seen."""
            return pipeline.run("validate", model=model)

        @task(outlets=[pipeline.release])
        def promote(verdict: dict[str, Any] | None) -> str:
            """Release the model if it passed, and retire any that is worse than item CTR."""
            if not (release := pipeline.run("promote")):
                raise AirflowSkipException("No release is live.")
            pipeline.announce(pipeline.release, release | {"verdict": verdict})
            return release["id"]

        # One chain per model, so that one model's failure does not block the others.
        all_days_built = wait_for_backfill()
        all_days_built >> evaluate()
        for model in pipeline.options.models:
            trained = all_days_built >> train.override(task_id=f"train_{model}")(model)
            verdict = trained >> validate.override(task_id=f"validate_{model}")(model)
            pipeline.announce_release(f"announce_{model}", promote.override(task_id=f"promote_{model}")(verdict))

    return definition()
