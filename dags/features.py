"""When a day's logs have passed: build its tables, and release its features with the live models."""

from airflow.sdk import PartitionedAssetTimetable, dag, task

from coclick.dags.shared import CHECKED_LOGS, COMMON, RELEASE, SAMPLES, announce, data_day, step


def build(stage: str) -> int:
    rows = step("build", stage, data_day())
    step("require_clear", data_day())
    return rows


@dag(schedule=PartitionedAssetTimetable(assets=CHECKED_LOGS), doc_md=__doc__, **COMMON)
def coclick_features() -> None:
    @task
    def behaviour() -> int:
        """Leave out bots, put pages together, and give each click its page and context."""
        return build("behaviour")

    @task
    def graph() -> int:
        """Sessions, the day's edges, and the neighbour table."""
        return build("graph")

    @task
    def features() -> int:
        """Each item's and user's features for the next day."""
        return build("features")

    @task(outlets=[RELEASE])
    def publish() -> None:
        """Write a new generation through Feast, and move the pointer to it."""
        announce(RELEASE, step("publish").model_dump(mode="json"))

    @task(outlets=[SAMPLES])
    def samples() -> None:
        """Labels and point-in-time features for each page."""
        announce(SAMPLES, {"pages": build("samples")})

    behaviour() >> graph() >> features() >> publish() >> samples()


coclick_features()
