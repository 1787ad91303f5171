"""Where a home stands: each day, what became of the logs' rows, the latest training runs and the live release."""

from datetime import timedelta
from typing import Any

from coclick.audit.summary import parity, release_delays
from coclick.errors import Unavailable
from coclick.features.leaks import leaks_in_words
from coclick.ingest.columns import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.ingest.logged_days import strays_in_words
from coclick.online import open_store
from coclick.online.layout import Release
from coclick.pipeline.building import Builder
from coclick.pipeline.days import Day, calendar, clear_days, held_features, why_held
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import Acceptance, Delivery, FeatureCheck, Rewrite, TrainingRun, now


def status(settings: Settings) -> dict[str, Any]:
    lake = Lake(settings)
    days = calendar(lake)
    clear = clear_days(days)
    stale = Builder(lake, clear).stale_days()
    blocker = next((day for day in days if day.problem), None)
    held = held_features(lake, days)
    reasons = {check.day: check.accepted_because for check in lake.ledger.all(FeatureCheck)}
    reasons |= {rewrite.day: rewrite.accepted_because for rewrite in lake.ledger.all(Rewrite)}
    accepted = {day.day for day in days if day.state == "accepted"}
    reasons |= {each.day: each.reason for each in lake.ledger.all(Acceptance) if each.day in accepted}

    def describe(day: Day) -> dict[str, Any]:
        def rows(table: str) -> int:
            return sum(partition.rows for partition in lake.select(table, [day.day]))

        state: str = day.state
        problem = day.problem
        if held and held.day == day.day:
            state, problem = "held", why_held(held)
        elif day.day in clear:
            state = "built" if day.day not in stale else "stale" if rows("samples") else "checked"
        elif day.is_clear:
            state = "blocked" if blocker else "checked"
        profile = day.check.profile if day.check and rows("page_views") else None
        return {
            "day": str(day.day),
            "state": state,
            "accepted": day.state == "accepted",
            "accepted_because": reasons.get(day.day),
            **{log: rows(log) for log in EVENT_LOGS},
            "quarantined": rows("quarantine"),
            "orphan_clicks": profile and profile["clicks_by_request"] - profile["joined_clicks"],
            "bots": rows("bots"),
            "pages": rows("samples"),
            "problem": problem,
        }

    deliveries = lake.ledger.all(Delivery)
    latest = {run.model: run for run in sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)}
    try:
        release, outage = open_store(settings).live_release(), None
    except Unavailable as error:
        release, outage = None, str(error)
    described = [describe(day) for day in days]
    return {
        "home": str(settings.home),
        "blocked": next((day["problem"] for day in described if day["problem"]), outage),
        "stale": None if outage else _staleness(settings, release),
        "outage": outage,
        "notes": strays_in_words(lake) + leaks_in_words(lake),
        "days": described,
        "rows": {
            log: {
                outcome: sum(getattr(delivery, outcome) for delivery in deliveries if delivery.log == log)
                for outcome in ("accepted", "duplicates", "quarantined")
            }
            for log in (*EVENT_LOGS, *ATTRIBUTE_LOGS)
        },
        "training": [run.summary() for run in latest.values()],
        "release": release and release.model_dump(mode="json"),
        "answering": release and release.choose_model(settings.serving.model),
        "parity": parity(lake),
        "release_delays": release_delays(lake),
    }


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
