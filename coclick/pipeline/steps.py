"""Each step does what is missing or stale and nothing else, so any of them can be run again at any time."""

from collections.abc import Iterable
from contextlib import nullcontext
from datetime import date, timedelta
from functools import partial
from typing import Any, Literal

from coclick.checks import features as feature_gate
from coclick.errors import CoclickError
from coclick.ingest import Reingest
from coclick.ingest import ingest as ingest_logs
from coclick.ingest.columns import EVENT_LOGS
from coclick.ingest.logged_days import strays_in_words
from coclick.ingest.spreading import Spread
from coclick.online import open_store
from coclick.online.layout import Release
from coclick.pipeline.auditing import audit
from coclick.pipeline.building import STAGES, Builder
from coclick.pipeline.days import BlockedDay, Day, calendar, check_days, clear_days, raise_if_blocked, why_held
from coclick.pipeline.promotion import promote_models, validate_models
from coclick.pipeline.repair import discard_damaged_runs, drop_damaged_tables, lake_damage
from coclick.pipeline.retention import refuse_expired, tidy
from coclick.pipeline.retraining import is_worth_training, runs_of, train_model
from coclick.progress import Stage, log
from coclick.release.manager import manage_releases
from coclick.release.ownership import require_owner
from coclick.release.state import ReleaseState
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import announcing, exclusive, wait_for_announced
from coclick.storage.records import TrainingRun, now

Until = Literal["ingest", "features", "publish"]


def run(
    settings: Settings,
    days: list[date] | None = None,
    until: Until | None = None,
    reingest: Reingest = False,
    full_retrain: bool = False,
) -> None:
    """Every step, for the days named or for all. Days before a blocked one go live before it is reported."""
    days = days or []
    last = max(days, default=None)
    require_owner(settings)
    if until == "ingest":
        ingest(settings, days, reingest)
        check(settings, days)
        return
    with announcing(settings, "backfill") if until is None else nullcontext():
        ingest(settings, days, reingest)
        build(settings, STAGES, last)
        if until != "features":
            publish(settings)
    if until != "features":
        audit(settings)
    if until is None:
        retrain(settings, full_retrain)
    if until != "features":
        tidy(settings)
    for note in strays_in_words(lake := Lake(settings)):
        log.warning("%s", note)
    if damage := lake_damage(lake):
        raise CoclickError(damage)
    if waiting := [day.day for day in require_clear(settings, last) if day.state == "unfinished" and not days]:
        log.info("%s is not finished yet. Its logs so far are stored, and a later run will build it.", waiting[0])


def logs_are_in(settings: Settings, day: date, can_wait: bool) -> bool:
    """Whether the day is finished, and has each log that the day before had. If it cannot wait, it must be so."""
    if not can_wait or settings.end_of(day) > now():
        _require_finished(settings, day)
    if not settings.is_finished(day):
        return False
    if settings.logs.marker:
        return True
    try:
        ingest_logs(settings, spread=_spread(settings))  # only its rows say which days a file is about
    except CoclickError as error:
        if not can_wait:
            raise
        log.warning("The logs may still be arriving. %s", error)
        return False
    stored = Lake(settings).partitions
    usual = [name for name in EVENT_LOGS if name == "clicks" or day - timedelta(days=1) in stored[name]]
    missing = [name for name in usual if day not in stored[name]]
    # A day that came in part is for the checks to judge.
    if missing == usual and not can_wait:
        raise BlockedDay(Day(day, "missing").problem)
    return not missing or not can_wait


def ingest(settings: Settings, days: list[date], reingest: Reingest = False) -> dict[str, int]:
    for day in days:
        _require_finished(settings, day)
    if days:
        refuse_expired(Lake(settings), days)
    return ingest_logs(settings, days, reingest, _spread(settings))


def check(settings: Settings, days: list[date]) -> dict[str, Any]:
    """Judge the logs, and fail if one of these days (any, if none is named) does not pass. Gives the last profile."""
    with exclusive(settings, "build"):
        judged = check_days(Lake(settings), max(days, default=None))
    judged = [day for day in judged if day.day in days or not days]
    raise_if_blocked(judged)
    return judged[-1].check.profile if judged and judged[-1].check else {}


def build(settings: Settings, stages: Iterable[str], last: date | None = None) -> int:
    """Build the stages for the clear days, and give the number of rows written."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        builder = Builder(lake, clear_days(check_days(lake, built_through(lake, last))))
        # A later stage reads an earlier one's tables, so damage is mended in order whichever stages are asked for.
        rows = sum(map(builder.build, STAGES if lake.damaged else stages))
        drop_damaged_tables(lake)
        lake.sweep()
    return rows


def built_through(lake: Lake, last: date | None) -> date | None:
    """A run up to `last` also keeps up the later days that were built before."""
    return last and max([last, *lake.partitions["bots"]])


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


def earlier_days_wait(settings: Settings, day: date) -> bool:
    """Whether this day is blocked, while earlier ones that are not have yet to be released."""
    with exclusive(settings, "build"):
        days = check_days(lake := Lake(settings), day)
    if not (clear := clear_days(days)) or clear[-1] == day:
        return False
    live = ReleaseState.read(lake.ledger, open_store(settings)).live
    return not live or live.day < clear[-1]


def check_features(settings: Settings) -> dict[str, Any]:
    """Judge the newest features, and fail if they must not be released. Gives their profile."""
    lake, days = built_days(settings, "item_features")
    return _pass_feature_gate(lake, days[-1]) if days else {}


def publish(settings: Settings) -> Release | None:
    """Release the newest features. Whether or not they may be, what is live is mended if it needs to be."""
    lake, days = built_days(settings, "item_features")
    try:
        if days:
            _pass_feature_gate(lake, days[-1])
    except BlockedDay:
        reconcile(settings)
        raise
    with manage_releases(settings, lake) as releases:
        return releases.publish(days[-1]) if days else releases.reconcile()


def reconcile(settings: Settings) -> Release | None:
    with manage_releases(settings) as releases:
        return releases.reconcile()


def rollback(settings: Settings, release_id: str | None = None) -> Release:
    with manage_releases(settings) as releases:
        return releases.rollback(release_id)


def retrain(settings: Settings, full: bool = False) -> None:
    """Runs side by side retrain once: each waits for the others' days, and then only the first has work to do."""
    wait_for_announced(settings, "backfill")
    for model in settings.training.models:
        train(settings, model, full)
    validate(settings)
    promote(settings)


def train(settings: Settings, model: str, full: bool = False) -> str | None:
    lake, days = built_days(settings, "samples")
    with exclusive(settings, "gate"):
        discard_damaged_runs(lake)
    has_news = is_worth_training(days, model, open_store(settings).live_release())
    return train_model(lake, days, model, full).id if has_news else None


def validate(settings: Settings, model: str | None = None) -> dict[str, Any] | None:
    """Judge every model that has been trained, and give the last verdict on the one named."""
    lake = Lake(settings)
    validate_models(lake)
    return next((run.summary() for run in reversed(runs_of(lake, TrainingRun.model == model))), None)


def promote(settings: Settings) -> Release | None:
    return promote_models(Lake(settings))


def built_days(settings: Settings, table: str) -> tuple[Lake, list[date]]:
    """The lake between two builds, and its clear days that have been built as far as this table."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        built = lake.partitions[table]
        days = clear_days(check_days(lake, max(built, default=date.min)))
    return lake, [day for day in days if day in built]


def _spread(settings: Settings) -> Spread | None:
    if settings.engine != "spark":
        return None
    from coclick.spark.tasks import spread

    return partial(spread, settings)


def _require_finished(settings: Settings, day: date) -> None:
    if not settings.is_finished(day):
        marker = f", and {settings.logs.marker} must be there" if settings.logs.marker else ""
        raise CoclickError(
            f"{day} is not finished: {settings.logs.grace_minutes} minutes must have passed since its end "
            f"in {settings.timezone}{marker}. Run it then."
        )


def _pass_feature_gate(lake: Lake, day: date) -> dict[str, Any]:
    stage, store = Stage("check features"), open_store(lake.settings)
    with exclusive(lake.settings, "release"):
        store.discard_if_damaged()
    live = ReleaseState.read(lake.ledger, store).last
    if live and live.day > day:
        return {}
    with exclusive(lake.settings, "build"):
        if not (verdict := feature_gate.standing_check(lake, day)):
            verdict = feature_gate.check_features(lake, day, live)
            stage.done(f"{day}: {'failed' if verdict.failures else 'passed'}")
    if verdict.holds:
        raise BlockedDay(why_held(verdict))
    return verdict.profile
