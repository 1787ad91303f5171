"""The DAGs that follow or undo a release."""

from typing import Any

from airflow.sdk import Param, dag, get_current_context, task

from .pipeline import Pipeline


def release_dag(pipeline: Pipeline) -> Any:
    doc = f"Once for each release: update the asset `{pipeline.release.name}` with no partition key, for your own DAGs."

    @dag(schedule=None, is_paused_upon_creation=False, **pipeline.dag_arguments("release", doc))
    def definition() -> None:
        @task(outlets=[pipeline.release])
        def announce() -> None:
            """Emit the asset event. The run id is the release id."""
            context = get_current_context()
            context["outlet_events"][pipeline.release].extra = {"id": context["run_id"]}

        announce()

    return definition()


def rollback_dag(pipeline: Pipeline) -> Any:
    doc = "When triggered: restore an earlier release's features and models together."
    release = Param(None, type=["null", "string"], description="Its id. Default: the latest with older features.")

    @dag(
        schedule=None,
        is_paused_upon_creation=False,
        max_active_runs=1,
        params={"release": release},
        **pipeline.dag_arguments("rollback", doc),
    )
    def definition() -> None:
        @task
        def choose() -> str:
            """Find the release to restore. It is a task of its own, so that a retry cannot go back twice."""
            return pipeline.run("rollback_target", release=get_current_context()["params"]["release"])["id"]

        @task
        def rollback(target: Any) -> str:
            """Make it live. The data that is rolled back is not released again."""
            return pipeline.run("rollback", release=target)["id"]

        pipeline.announce_release("announce", rollback(choose()))

    return definition()
