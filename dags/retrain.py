"""When a day's samples are built: score it, train each model, and release those that pass the gate."""

from datetime import timedelta
from typing import Any

from airflow.sdk import PartitionedAssetTimetable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from coclick.dags.shared import COMMON, RELEASE, SAMPLES, WAITING, announce, announce_release, options, settings, step

PLACEMENT = {"queue": options.training_queue, "pool": options.training_pool}
TRAINING: dict[str, Any] = {
    "execution_timeout": timedelta(minutes=options.training_timeout_minutes),
    **{name: value for name, value in PLACEMENT.items() if value},
}


def days_in_progress() -> int:
    """Active runs of the two upstream DAGs, minus those waiting for their logs."""
    airflow = get_current_context()["ti"]
    runs = sum(airflow.get_dr_count(f"coclick_{name}", states=["queued", "running"]) for name in ("ingest", "features"))
    return runs - airflow.get_ti_count("coclick_ingest", task_ids=["wait_for_logs"], states=["up_for_reschedule"])


@dag(schedule=PartitionedAssetTimetable(assets=SAMPLES), max_active_runs=1, doc_md=__doc__, **COMMON)
def coclick_retrain() -> None:
    @task.sensor(timeout=3600 * options.deadline_hours, soft_fail=True, **WAITING)
    def wait_for_backfill() -> bool:
        """Let other days finish first, so that a backfill retrains once. Its later runs have nothing to train on."""
        return days_in_progress() <= 0

    @task(trigger_rule="all_done")
    def evaluate() -> None:
        """Score the day with the models that served it, and alert if their quality fell."""
        step("evaluate")

    @task(trigger_rule="all_done", **TRAINING)
    def train(model: str) -> str | None:
        """Train on the pages that the live model has not seen."""
        return step("train", model)

    @task
    def validate(model: str) -> dict[str, Any] | None:
        """Compare the new model with item CTR and the live models, on pages that none has seen."""
        return step("validate", model)

    @task(outlets=[RELEASE])
    def promote(verdict: dict[str, Any] | None) -> str:
        """Release the model if it passed, and retire any that is worse than item CTR."""
        release = step("promote")
        if not release:
            raise AirflowSkipException("No release is live.")
        announce(RELEASE, release.model_dump(mode="json", exclude={"files"}) | {"verdict": verdict})
        return release.id

    # One chain per model, so that one model's failure does not block the others.
    all_days_built = wait_for_backfill()
    all_days_built >> evaluate()
    for model in settings.trained_models:
        trained = all_days_built >> train.override(task_id=f"train_{model}")(model)
        verdict = trained >> validate.override(task_id=f"validate_{model}")(model)
        announce_release(f"announce_{model}", promote.override(task_id=f"promote_{model}")(verdict))


DAG = coclick_retrain()
