"""A home's status: each day's state, ingest row counts, the latest training runs and the live release."""

from collections import Counter
from datetime import timedelta
from typing import Any

from coclick.checks.calendar import Day, blocking_feature_check, calendar, describe_hold, first_blocked, usable_days
from coclick.errors import CoclickError, Unavailable
from coclick.ingest.logged_days import describe_outlier_days
from coclick.monitoring.quality import stored_quality
from coclick.monitoring.summary import outcome_figures, parity, release_delays
from coclick.online import open_store
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manager import is_restorable
from coclick.release.manifest import Release
from coclick.release.ownership import check_owner, require_known
from coclick.release.state import ReleaseState
from coclick.settings import Settings
from coclick.spec.schemas import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.ledger import Ledger
from coclick.storage.records import Acceptance, Delivery, FeatureCheck, Rewrite, TrainingRun, now
from coclick.tables.builder import Builder, describe_damage
from coclick.tables.declarations import require_attributes, require_same_types
from coclick.tables.leaks import describe_leaks


def status(settings: Settings) -> dict[str, Any]:
    lake = Lake(settings)
    # A day's state depends on the declarations, so none is shown while one of them is wrong.
    wrong = _wrong_declaration(lake)
    days, outcome_logs = ([], []) if wrong else (calendar(lake), lake.catalog.outcome_logs)
    usable = usable_days(days)
    stale = Builder(lake, usable).stale_days() if usable else set()
    blocker = first_blocked(days)
    held = blocking_feature_check(lake, days)
    reasons = {check.day: check.accepted_because for check in lake.ledger.all(FeatureCheck)}
    reasons |= {rewrite.day: rewrite.accepted_because for rewrite in lake.ledger.all(Rewrite)}
    accepted = {day.day for day in days if day.state == "accepted"}
    reasons |= {record.day: record.reason for record in lake.ledger.all(Acceptance) if record.day in accepted}

    def describe(day: Day) -> dict[str, Any]:
        def rows(table: str) -> int:
            return sum(partition.rows for partition in lake.select(table, [day.day]))

        state: str = day.state
        problem = day.problem
        if held and held.day == day.day:
            state, problem = "held", describe_hold(held)
        elif day.day in usable:
            state = "built" if day.day not in stale else "stale" if rows("samples") else "checked"
        elif day.is_usable:
            state = "blocked" if blocker else "checked"
        profile = day.check.profile if day.check and rows("page_views") else None
        return {
            "day": str(day.day),
            "state": state,
            "accepted": day.state == "accepted",
            "accepted_because": reasons.get(day.day),
            **{log: rows(log) for log in (*EVENT_LOGS, *outcome_logs)},
            "quarantined": rows("quarantine"),
            "orphan_clicks": profile and profile["clicks_by_request"] - profile["joined_clicks"],
            "bots": rows("bots"),
            "pages": rows("samples"),
            "problem": problem,
        }

    deliveries = lake.ledger.all(Delivery)
    left_out = Counter[str]()
    for delivery in deliveries:
        left_out[delivery.log] += delivery.left_out
    latest = {run.model: run for run in sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)}
    store, release, outage, refusal, damage = open_store(settings), None, None, None, describe_damage(lake)
    try:
        check_owner(lake.ledger, store)
        require_known(state := ReleaseState.read(lake.ledger, store), store)
        release = state.live
        store.clicks.forgotten([])  # probes the live click store, which is a separate file in SQLite
    except Unavailable as error:
        outage = str(error)
    except CoclickError as error:
        refusal = str(error)
    for path in ArtifactStore(settings).damaged(release)[:1] if release and not settings.storage.releases else ():
        damage = f"{path} of the live release is missing or damaged. `coclick run` repairs it."
    described = [describe(day) for day in days]
    return {
        "home": str(settings.home),
        "blocked": refusal or wrong or next((day["problem"] for day in described if day["problem"]), outage),
        "damaged": damage,
        "stale": None if outage or refusal else _staleness(settings, release),
        "outage": outage,
        "notes": [] if wrong else describe_outlier_days(lake) + describe_leaks(lake),
        "outcome_logs": outcome_logs,
        "days": described,
        "rows": {
            log: {
                outcome: sum(getattr(delivery, outcome) for delivery in deliveries if delivery.log == log)
                for outcome in ("accepted", "duplicates", "quarantined")
            }
            for log in (*EVENT_LOGS, *ATTRIBUTE_LOGS, *outcome_logs)
        },
        "left_out": {log: rows for log, rows in left_out.items() if rows},
        "training": [run.summary() | {"outcomes": outcome_figures(run)} for run in latest.values()],
        "release": release and release.model_dump(mode="json"),
        "answering": release and release.choose_model(settings.serving.model),
        "ages": ages(lake, release) if release else {},
        "quality": next(reversed(stored_quality(lake, days=2)), None),
        "parity": parity(lake),
        "release_delays": release_delays(lake),
    }


def ages(lake: Lake, release: Release) -> dict[str, float]:
    """Seconds since the end of the last day of data, for the features and for each model."""
    runs = lake.ledger.all(TrainingRun, TrainingRun.id.in_(model.id for model in release.models.values()))
    days = {"features": release.day, **{run.model: run.day for run in runs}}
    return {name: round((now() - lake.settings.end_of(day)).total_seconds()) for name, day in days.items()}


def describe_releases(settings: Settings) -> list[dict[str, Any]]:
    """Oldest first."""
    state, artifacts = ReleaseState.read(Ledger(settings), open_store(settings)), ArtifactStore(settings)

    def describe(release: Release) -> str:
        if state.live and release.id == state.live.id:
            return "live"
        availability = "can be restored" if is_restorable(release, state, artifacts) else "removed"
        return f"rolled back, {availability}" if state.last and release.id in state.last.withdrawn else availability

    return [
        release.model_dump(include={"id", "day", "generation", "released_at", "restores"})
        | {"models": [model.id for model in release.models.values()], "state": describe(release)}
        for release in state.history
    ]


def _wrong_declaration(lake: Lake) -> str | None:
    try:
        require_same_types(lake)
        if not lake.damaged:
            require_attributes(lake)
    except CoclickError as error:
        return str(error)
    return None


def _staleness(settings: Settings, release: Release | None) -> str | None:
    if not release:
        return "No release is live. Run `coclick run`."
    hours = (now() - settings.end_of(release.day)) / timedelta(hours=1)
    if hours <= settings.checks.stale_hours:
        return None
    return (
        f"The live features end with {release.day}, {hours:,.0f} hours ago (checks.stale_hours). "
        "`coclick run --dry-run` shows whether later logs are waiting, and `coclick run` releases them."
    )
