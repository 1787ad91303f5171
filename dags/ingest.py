"""Each night: wait for the day's logs, store them, and check them."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import CronPartitionTimetable, dag, task
from airflow.sdk.exceptions import AirflowSkipException

from coclick.dags.shared import CHECKED_LOGS, COMMON, WAITING, announce, data_day, options, settings, step

days, minutes = divmod(settings.logs.grace_minutes + 1, 24 * 60)
NIGHTLY = CronPartitionTimetable(
    options.schedule or f"{minutes % 60} {minutes // 60} * * *",
    timezone=settings.timezone.key,
    run_offset=-1 - days,
    run_immediately=True,
    key_format="%Y-%m-%d",
)
MAX_WAIT = timedelta(minutes=settings.logs.grace_minutes, hours=options.deadline_hours)


# Runs overlap, so that one waiting for its logs does not delay the others.
@dag(schedule=NIGHTLY, max_active_runs=4, doc_md=__doc__, **COMMON)
def coclick_ingest() -> None:
    @task.sensor(**WAITING)
    def wait_for_logs() -> bool:
        """Poll for the day's marker or, without one, ingest until its logs are in. Fail at the deadline."""
        day = data_day()
        return step("logs_have_arrived", day, datetime.now(UTC) < settings.end_of(day) + MAX_WAIT)

    @task
    def ingest() -> dict[str, int]:
        """Store every new row as accepted, duplicate or quarantined, and apply the day's late events to all tables."""
        return step("ingest", [data_day()])

    @task(outlets=[CHECKED_LOGS])
    def check() -> None:
        """Check the day with Great Expectations. A day that fails goes no further, and is not retried."""
        announce(CHECKED_LOGS, step("check", [data_day()]))

    @task(outlets=[CHECKED_LOGS], trigger_rule="all_done", on_failure_callback=None)
    def earlier_days() -> None:
        """If this day is blocked, still release the days before it."""
        if not step("has_unreleased_earlier_days", data_day()):
            raise AirflowSkipException("No earlier day is waiting.")
        announce(CHECKED_LOGS, {})

    wait_for_logs() >> ingest() >> [check(), earlier_days()]


DAG = coclick_ingest()
