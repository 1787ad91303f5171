"""When a day's samples are built: train each model, put it through the gate, and release those that pass."""

from typing import Any

from airflow.sdk import PartitionedAssetTimetable, dag, task

from coclick.dags.shared import COMMON, RELEASE, SAMPLES, announce, settings, step


@dag(schedule=PartitionedAssetTimetable(assets=SAMPLES), doc_md=__doc__, **COMMON)
def coclick_retrain() -> None:
    @task
    def train(model: str) -> str | None:
        """Learn from the pages that the live model has not seen."""
        return step("train", model)

    @task
    def validate(model: str) -> dict[str, Any] | None:
        """Compare the new model with the item-CTR baseline and the live model, on pages that neither has seen."""
        return step("validate", model)

    @task(outlets=[RELEASE])
    def promote() -> None:
        """Release the model if it passed."""
        release = step("promote")
        announce(RELEASE, release.model_dump(mode="json") if release else {})

    # A chain for each model, so that one's failure holds back no other.
    for model in settings.training.models:
        (
            train.override(task_id=f"train_{model}")(model)
            >> validate.override(task_id=f"validate_{model}")(model)
            >> promote.override(task_id=f"promote_{model}")()
        )


coclick_retrain()
