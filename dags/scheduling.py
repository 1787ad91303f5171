"""Which day a run is for. From Airflow 3.4 it is the run's partition; before that, asset events carry it."""

from datetime import date, timedelta
from typing import Any

from airflow import __version__, sdk
from airflow.sdk import Asset, get_current_context

from .options import Options

HAS_PARTITIONS = tuple(map(int, __version__.split(".")[:2])) >= (3, 4)


def nightly(options: Options) -> Any:
    """Either way, a backfill's dates are the days of the data."""
    days, minutes = divmod(options.grace_minutes + 1, 24 * 60)
    cron, zone = options.airflow.schedule or f"{minutes % 60} {minutes // 60} * * *", options.timezone.key
    if HAS_PARTITIONS:
        return sdk.CronPartitionTimetable(
            cron, timezone=zone, run_offset=-1 - days, run_immediately=True, key_format="%Y-%m-%d"
        )
    from airflow.timetables.interval import CronDataIntervalTimetable

    return CronDataIntervalTimetable(cron, zone)


def after(asset: Asset) -> Any:
    return sdk.PartitionedAssetTimetable(assets=asset) if HAS_PARTITIONS else [asset]


def data_day(options: Options) -> str:
    context: Any = get_current_context()
    run, zone = context["dag_run"], options.timezone
    if day := context.get("partition_key") or context["params"].get("day"):
        return str(date.fromisoformat(day))
    # One run may stand for several events. Building the last day builds those before it too.
    events = [event for each in context["triggering_asset_events"].values() for event in each]
    if days := [event.extra["data_day"] for event in events if "data_day" in event.extra]:
        return max(days)
    if run.run_type in ("scheduled", "backfill"):
        return str(run.logical_date.astimezone(zone).date())
    # The run's start, so that its tasks agree on the day across midnight.
    return str(run.run_after.astimezone(zone).date() - timedelta(days=1))


def announce(asset: Asset, day: str, metadata: dict[str, Any]) -> None:
    """Attach the day and its metadata to the task's asset event."""
    context = get_current_context()
    event = context["outlet_events"][asset]
    event.extra = metadata | {"data_day": day}
    if HAS_PARTITIONS and not context.get("partition_key"):
        event.add_partitions(day)
