"""When a day's logs have passed: build its tables, check its features, and release them with the live models."""

from typing import Any

from airflow.sdk import PartitionedAssetTimetable, dag, task

from coclick.dags.shared import CHECKED_LOGS, COMMON, RELEASE, SAMPLES, announce, announce_release, data_day, step


def build(stage: str) -> int:
    return step("build", [stage], data_day())


@dag(schedule=PartitionedAssetTimetable(assets=CHECKED_LOGS), max_active_runs=1, doc_md=__doc__, **COMMON)
def coclick_features() -> None:
    @task
    def behaviour() -> int:
        """Filter out bots, assemble pages, and attach each click to its page and context."""
        return build("behaviour")

    @task
    def graph() -> int:
        """Build sessions, the day's edges, and the neighbour table."""
        return build("graph")

    @task
    def features() -> int:
        """Count the day's impressions and clicks, and build each item's features for the next day."""
        return build("features")

    @task
    def check() -> dict[str, Any]:
        """Compare the features with the live ones, using Great Expectations. If they fail, the live ones stay."""
        return step("check_features")

    @task(outlets=[RELEASE])
    def publish(profile: dict[str, Any]) -> str:
        """Write item and user features through Feast, and move the release pointer, never to an earlier day."""
        if not (release := step("publish")):
            step("require_unblocked", data_day())
        announce(RELEASE, release.model_dump(mode="json", exclude={"files"}) | profile)
        return release.id

    @task(outlets=[SAMPLES])
    def samples() -> None:
        """Build labels and point-in-time features for each page."""
        announce(SAMPLES, {"pages": build("samples")})

    @task
    def audit() -> list[dict[str, Any]]:
        """Collect the servers' sampled lookups and A/B responses, and recompute the lookups from the lake."""
        return step("audit")

    @task
    def tidy() -> dict[str, int]:
        """Remove expired days, generations and models, and leftovers of killed tasks. Then fail if a day is blocked:
        by now, the days before it have gone live."""
        removed = step("tidy")
        step("require_unblocked", data_day())
        return removed

    profile = behaviour() >> graph() >> features() >> check()
    release = publish(profile)
    release >> samples() >> audit() >> tidy()
    announce_release("announce", release)


DAG = coclick_features()
