"""The pipeline's steps. Each only does work that is missing or stale, so it can be rerun at any time."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

import pyarrow as pa

from coclick.checks import features as feature_gate
from coclick.checks.calendar import (
    BlockedDay,
    Day,
    built_days,
    calendar,
    check_days,
    describe_hold,
    raise_if_blocked,
    usable_days,
)
from coclick.engines.configured import cluster_map
from coclick.errors import CoclickError
from coclick.ingest.logged_days import describe_outlier_days
from coclick.ingest.run import Reingest
from coclick.ingest.run import ingest as ingest_logs
from coclick.maintenance.retention import apply_retention, refuse_expired
from coclick.monitoring.alerts import alert
from coclick.monitoring.parity import check_parity
from coclick.monitoring.request_logs import collect
from coclick.monitoring.summary import describe_parity, parity_failure
from coclick.online import open_store
from coclick.release.artifact_store import ArtifactStore
from coclick.release.item_file import read_items
from coclick.release.manager import manage_releases
from coclick.release.manifest import Release, items_file, live_release
from coclick.release.state import ReleaseState
from coclick.retraining.live_quality import score_new_days
from coclick.retraining.promotion import promote_models, validate_models
from coclick.retraining.runs import discard_damaged_runs, needs_training, train_model, training_runs
from coclick.settings import Settings
from coclick.spec.schemas import EVENT_LOGS
from coclick.spec.tables import STAGES
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive, wait_until_finished
from coclick.storage.records import now
from coclick.tables.builder import Builder, describe_damage, drop_unused_tables
from coclick.tables.declarations import require_same_types, validate_declarations
from coclick.utils.progress import StageTimer, log


def logs_have_arrived(settings: Settings, day: date, can_wait: bool) -> bool:
    """Whether the day is finished and has every log the previous day had. If it cannot wait, return True or raise."""
    if not can_wait or settings.end_of(day) > now():
        _require_finished(settings, day)
    if not settings.is_finished(day):
        return False
    if settings.logs.marker:
        return True
    try:
        ingest_logs(settings, parallel_map=cluster_map(settings))  # only a file's rows tell which days it covers
    except CoclickError as error:
        if not can_wait:
            raise
        log.warning("The logs may still be arriving. %s", error)
        return False
    stored = Lake(settings).partitions
    expected = [name for name in EVENT_LOGS if name == "clicks" or day - timedelta(days=1) in stored[name]]
    missing = [name for name in expected if day not in stored[name]]
    # A partly delivered day is left to the data checks.
    if missing == expected and not can_wait:
        raise BlockedDay(Day(day, "missing").problem)
    return not missing or not can_wait


def ingest(settings: Settings, days: list[date], reingest: Reingest = False) -> dict[str, int]:
    for day in days:
        _require_finished(settings, day)
    require_same_types(lake := Lake(settings))
    refuse_expired(lake, days)
    return ingest_logs(settings, days, reingest, cluster_map(settings))


def check(settings: Settings, days: list[date]) -> dict[str, Any]:
    """Check the logs, and raise if one of these days (any day, if none is given) fails. Return the last profile."""
    with exclusive(settings, "build"):
        checked = check_days(Lake(settings), max(days, default=None))
    checked = [day for day in checked if day.day in days or not days]
    raise_if_blocked(checked)
    return checked[-1].check.profile if checked and checked[-1].check else {}


def build(settings: Settings, stages: Iterable[str], last: date | None = None) -> int:
    """Build the stages for the usable days, and return the number of rows written."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        validate_declarations(lake)
        lake.migrate()
        builder = Builder(lake, usable_days(check_days(lake, last_day_to_build(lake, last))))
        # Later stages read earlier stages' tables, so repairing damage runs all stages in order.
        rows = sum(map(builder.build, STAGES if lake.damaged else stages))
        drop_unused_tables(lake)
        lake.delete_retired_files()
    return rows


def last_day_to_build(lake: Lake, last: date | None) -> date | None:
    """A run up to `last` also updates any later days that were already built."""
    return last and max([last, *lake.partitions["bots"]])


def require_unblocked(settings: Settings, last: date | None = None) -> list[Day]:
    """Return the calendar, or raise if a day up to `last` failed its checks or is missing."""
    days = calendar(Lake(settings))
    raise_if_blocked(days, last)
    if not days:
        raise BlockedDay(
            f"The logs in {settings.logs_path} have no usable events. "
            'See why with `coclick sql "SELECT reason, count(*) FROM quarantine GROUP BY ALL"`.'
        )
    return days


def audit(settings: Settings) -> list[dict[str, Any]]:
    """Collect the servers' request logs, and check their sampled lookups against the lake."""
    stage = StageTimer("parity")
    with exclusive(settings, "audit"):
        lake = Lake(settings)
        collect(settings, open_store(settings), lake.forgotten_users)
        verdicts = check_parity(lake)
    if verdicts:
        stage.done(describe_parity(verdicts[-1]))
    for failure in filter(None, (parity_failure(verdict, settings) for verdict in verdicts)):
        alert(settings, failure)
    return verdicts


def tidy(settings: Settings) -> dict[str, int]:
    return apply_retention(settings)


def finish(settings: Settings, days: list[date]) -> None:
    """Report what the run could not do. It comes last, so that the days before a blocked one still go live."""
    for note in describe_outlier_days(lake := Lake(settings)):
        log.warning("%s", note)
    if damage := describe_damage(lake):
        raise CoclickError(damage)
    unfinished = [day.day for day in require_unblocked(settings, max(days, default=None)) if day.state == "unfinished"]
    if unfinished and not days:
        log.info("%s is not finished yet. Its logs so far are stored, and a later run will build it.", unfinished[0])


def has_unreleased_earlier_days(settings: Settings, day: date) -> bool:
    """Whether this day is blocked while earlier usable days are still unreleased."""
    with exclusive(settings, "build"):
        days = check_days(lake := Lake(settings), day)
    if not (usable := usable_days(days)) or usable[-1] == day:
        return False
    live = ReleaseState.read(lake.ledger, open_store(settings)).live
    return not live or live.day < usable[-1]


def check_features(settings: Settings) -> dict[str, Any]:
    """Check the newest features, and raise if they must not be released. Return their profile."""
    lake, days = built_days(settings, "item_features")
    return _pass_feature_gate(lake, days[-1]) if days else {}


def publish(settings: Settings) -> Release | None:
    """Release the newest features. The live release is repaired if needed, even when they fail their checks."""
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
    """Concurrent runs retrain once: each waits for the others' days, and then only the first has work left."""
    wait_until_finished(settings, "backfill")
    evaluate(settings)
    for model in settings.trained_models:
        train(settings, model, full)
    validate(settings)
    promote(settings)


def evaluate(settings: Settings) -> None:
    score_new_days(*built_days(settings, "samples"))


def train(settings: Settings, model: str, full: bool = False) -> str | None:
    lake, days = built_days(settings, "samples")
    with exclusive(settings, "gate"):
        discard_damaged_runs(lake)
    return train_model(lake, days, model, full).id if needs_training(days, model, live_release(settings)) else None


def validate(settings: Settings, model: str | None = None) -> dict[str, Any] | None:
    """Validate every newly trained model, and return the latest verdict on `model`, or on any."""
    lake = Lake(settings)
    validate_models(lake)
    return next((run.summary() for run in reversed(training_runs(lake)) if model in (None, run.model)), None)


def promote(settings: Settings) -> Release | None:
    return promote_models(Lake(settings))


def _require_finished(settings: Settings, day: date) -> None:
    if not settings.is_finished(day):
        marker = f", and {settings.logs.marker} must be there" if settings.logs.marker else ""
        raise CoclickError(
            f"{day} is not finished: {settings.logs.grace_minutes} minutes must have passed since its end "
            f"in {settings.timezone}{marker}. Run it then."
        )


def _pass_feature_gate(lake: Lake, day: date) -> dict[str, Any]:
    stage, store = StageTimer("check features"), open_store(lake.settings)
    with exclusive(lake.settings, "release"):
        store.discard_if_damaged()
    live = ReleaseState.read(lake.ledger, store).last
    if live and live.day > day:
        return {}
    with exclusive(lake.settings, "build"):
        if not (verdict := feature_gate.current_feature_check(lake, day)):
            verdict = feature_gate.check_features(
                lake, day, live.day if live else None, _live_items(lake.settings, live)
            )
            stage.done(f"{day}: {'failed' if verdict.failures else 'passed'}")
    if verdict.blocks_release:
        raise BlockedDay(describe_hold(verdict))
    return verdict.profile


def _live_items(settings: Settings, live: Release | None) -> pa.Table | None:
    """Read from the release's item file, since the lake may have replaced the partition it was built from."""
    if not live or not ArtifactStore(settings).fetch_intact(live, path := items_file(settings, live.generation)):
        return None
    return read_items(path)
