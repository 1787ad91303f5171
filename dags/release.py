"""Once for each release: update the asset `coclick_release` with no partition key, for your own DAGs to wait on."""

from airflow.sdk import dag, get_current_context, task

from coclick.dags.shared import COMMON, RELEASE


@dag(
    schedule=None,
    is_paused_upon_creation=False,
    doc_md=__doc__,
    tags=COMMON["tags"],
    default_args=COMMON["default_args"],
)
def coclick_release() -> None:
    @task(outlets=[RELEASE])
    def announce() -> None:
        """Emit the asset event. The run id is the release id."""
        context = get_current_context()
        context["outlet_events"][RELEASE].extra = {"id": context["run_id"]}

    announce()


DAG = coclick_release()
