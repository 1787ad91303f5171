"""Each step does what is missing or stale and nothing else, so any of them can be run again at any time."""

from datetime import date
from typing import Any, Literal

from coclick.errors import CoclickError
from coclick.ingest import ingest as ingest_logs
from coclick.online.layout import Release
from coclick.online.store import OnlineStore
from coclick.pipeline.building import STAGES, Builder
from coclick.pipeline.days import BlockedDay, Day, calendar, check_days, clear_days, raise_if_blocked
from coclick.pipeline.releasing import publish_day
from coclick.pipeline.retraining import promote_models, train_model, validate_model
from coclick.progress import log
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive

Until = Literal["ingest", "features", "publish"]


def run(
    settings: Settings,
    days: list[date] | None = None,
    until: Until | None = None,
    reingest: bool = False,
    full_retrain: bool = False,
) -> None:
    """Every step, for the days named or for all. Days before a blocked one go live before it is reported."""
    days = days or []
    last = max(days, default=None)
    ingest(settings, days, reingest)
    if until == "ingest":
        check(settings, days)
        return
    for stage in STAGES:
        build(settings, stage, last)
    if until != "features":
        publish(settings)
    if until is None:
        for model in settings.training.models:
            train(settings, model, full_retrain)
            validate(settings, model)
        promote(settings)
    if waiting := [day.day for day in require_clear(settings, last) if day.state == "unfinished" and not days]:
        log.info("%s is not finished yet. Its logs so far are stored, and a later run will build it.", waiting[0])


def ingest(settings: Settings, days: list[date], reingest: bool = False) -> dict[str, int]:
    for day in days:
        if not settings.is_finished(day):
            marker = f", and {settings.logs.marker} must be there" if settings.logs.marker else ""
            raise CoclickError(
                f"{day} is not finished: {settings.logs.grace_minutes} minutes must have passed since its end "
                f"in {settings.timezone}{marker}. Run it then."
            )
    return ingest_logs(settings, days, reingest)


def check(settings: Settings, days: list[date]) -> dict[str, Any]:
    """Judge the logs, and fail if one of these days (any, if none is named) does not pass. Gives the last profile."""
    with exclusive(settings, "build"):
        judged = check_days(Lake(settings), max(days, default=None))
    judged = [day for day in judged if day.day in days or not days]
    raise_if_blocked(judged)
    return judged[-1].check.profile if judged and judged[-1].check else {}


def build(settings: Settings, stage: str, last: date | None = None) -> int:
    """Build a stage for the clear days up to `last`, and for later ones that were built before."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        through = last and max([last, *lake.partitions["bots"]])
        rows = Builder(lake, clear_days(check_days(lake, through))).build(stage)
        lake.sweep()
    return rows


def require_clear(settings: Settings, last: date | None = None) -> list[Day]:
    """Give the calendar, unless a day up to `last` failed its checks or is missing."""
    days = calendar(Lake(settings))
    raise_if_blocked(days, last)
    if not days:
        raise BlockedDay(
            f"The logs in {settings.logs_path} have no usable events. "
            'See why with `coclick sql "SELECT reason, count(*) FROM quarantine GROUP BY ALL"`.'
        )
    return days


def publish(settings: Settings) -> Release | None:
    lake, days = built_days(settings, "user_features")
    return publish_day(lake, days[-1]) if days else None


def train(settings: Settings, model: str, full: bool = False) -> str | None:
    lake, days = built_days(settings, "samples")
    live = OnlineStore(settings).live_release()
    # A backfill that stops short of the live day has nothing newer to teach.
    if not days or (live and live.day > days[-1] and model in live.models):
        return None
    return train_model(lake, days, model, full).id


def validate(settings: Settings, model: str) -> dict[str, Any] | None:
    judged = validate_model(Lake(settings), model)
    return judged.summary() if judged else None


def promote(settings: Settings) -> Release | None:
    return promote_models(Lake(settings))


def built_days(settings: Settings, table: str) -> tuple[Lake, list[date]]:
    """The lake between two builds, and its clear days that have been built as far as this table."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        built = lake.partitions[table]
        days = clear_days(check_days(lake, max(built, default=date.min)))
    return lake, [day for day in days if day in built]
