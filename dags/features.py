"""When a day's logs have passed: build its tables, judge its features, and release them with the live models."""

from typing import Any

from airflow.sdk import PartitionedAssetTimetable, dag, task

from coclick.dags.shared import CHECKED_LOGS, COMMON, RELEASE, SAMPLES, announce, announce_release, data_day, step


def build(stage: str) -> int:
    return step("build", [stage], data_day())


@dag(schedule=PartitionedAssetTimetable(assets=CHECKED_LOGS), max_active_runs=1, doc_md=__doc__, **COMMON)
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
        """The day's impressions and clicks, and each item's features for the next day."""
        return build("features")

    @task
    def check() -> dict[str, Any]:
        """Set the features beside the live ones with Great Expectations. If they fail, the live ones stay."""
        return step("check_features")

    @task(outlets=[RELEASE])
    def publish(profile: dict[str, Any]) -> str:
        """Write items' and users' features through Feast, and move the pointer, never to an earlier day."""
        if not (release := step("publish")):
            step("require_unblocked", data_day())
        announce(RELEASE, release.model_dump(mode="json", exclude={"files"}) | profile)
        return release.id

    @task(outlets=[SAMPLES])
    def samples() -> None:
        """Labels and point-in-time features for each page."""
        announce(SAMPLES, {"pages": build("samples")})

    @task
    def audit() -> list[dict[str, Any]]:
        """Take in the servers' sampled lookups and A/B answers, and recompute the lookups from the lake."""
        return step("audit")

    @task
    def tidy() -> dict[str, int]:
        """Remove the days, generations and models that retention lets go, and what killed tasks left. Then fail if
        a day is blocked: those before it have gone live."""
        removed = step("tidy")
        step("require_unblocked", data_day())
        return removed

    profile = behaviour() >> graph() >> features() >> check()
    release = publish(profile)
    release >> samples() >> audit() >> tidy()
    announce_release("announce", release)


DAG = coclick_features()
