"""Each night, once the day is finished: store its logs, and judge them."""

from airflow.sdk import CronPartitionTimetable, dag, task

from coclick.dags.shared import CHECKED_LOGS, COMMON, announce, data_day, settings, step

days, minutes = divmod(settings.logs.grace_minutes + 1, 24 * 60)
AFTER_GRACE = CronPartitionTimetable(
    f"{minutes % 60} {minutes // 60} * * *", timezone=settings.timezone.key, run_offset=-1 - days, key_format="%Y-%m-%d"
)


@dag(schedule=AFTER_GRACE, doc_md=__doc__, **COMMON)
def coclick_ingest() -> None:
    @task
    def ingest() -> dict[str, int]:
        """Store every new row as accepted, duplicate or quarantined."""
        return step("ingest", [data_day()])

    @task(outlets=[CHECKED_LOGS])
    def check() -> None:
        """Judge the day with Great Expectations. A day that fails goes no further."""
        announce(CHECKED_LOGS, step("check", [data_day()]))

    ingest() >> check()


coclick_ingest()
