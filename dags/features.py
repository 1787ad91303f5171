"""When a day's logs have passed: build its tables, check its features, and release them with the live models."""

from typing import Any

from airflow.sdk import dag, task

from .pipeline import DAY, Pipeline
from .scheduling import after


def features_dag(pipeline: Pipeline) -> Any:
    @dag(
        schedule=after(pipeline.checked_logs),
        max_active_runs=1,
        params=DAY,
        **pipeline.dag_arguments("features", __doc__),
    )
    def definition() -> None:
        @task
        def behaviour() -> int:
            """Filter out bots, assemble pages, and attach each click to its page and context."""
            return pipeline.run("behaviour")

        @task
        def graph() -> int:
            """Build sessions, the day's edges, and the neighbour table."""
            return pipeline.run("graph")

        @task
        def features() -> int:
            """Count the day's impressions and clicks, and build each item's features for the next day."""
            return pipeline.run("features")

        @task
        def check() -> dict[str, Any]:
            """Compare the features with the live ones, using Great Expectations. If they fail, the live ones stay."""
            return pipeline.run("check_features")

        @task(outlets=[pipeline.release])
        def publish(profile: dict[str, Any]) -> str:
            """Write item and user features through Feast, and move the release pointer, never to an earlier day."""
            release = pipeline.run("publish")
            pipeline.announce(pipeline.release, release | profile)
            return release["id"]

        @task(outlets=[pipeline.samples])
        def samples() -> None:
            """Build labels and point-in-time features for each page."""
            pipeline.announce(pipeline.samples, {"pages": pipeline.run("samples")})

        @task
        def audit() -> list[dict[str, Any]]:
            """Collect the servers' sampled lookups and A/B responses, and recompute the lookups from the lake."""
            return pipeline.run("audit")

        @task
        def tidy() -> dict[str, int]:
            """Remove expired days, generations and models, and leftovers of killed tasks. Then fail if a day is
            blocked: by now, the days before it have gone live."""
            return pipeline.run("tidy")

        release = publish(behaviour() >> graph() >> features() >> check())
        release >> samples() >> audit() >> tidy()
        pipeline.announce_release("announce", release)

    return definition()
