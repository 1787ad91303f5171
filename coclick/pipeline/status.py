"""Where a home stands: each day, what became of the logs' rows, the latest training runs and the live release."""

from typing import Any

from coclick.ingest.columns import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.online.store import OnlineStore
from coclick.pipeline.building import Builder
from coclick.pipeline.days import Day, calendar, clear_days
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, TrainingRun


def status(settings: Settings) -> dict[str, Any]:
    lake = Lake(settings)
    days = calendar(lake)
    clear = clear_days(days)
    stale = Builder(lake, clear).stale_days()
    blocker = next((day for day in days if day.problem), None)

    def describe(day: Day) -> dict[str, Any]:
        def rows(table: str) -> int:
            return sum(partition.rows for partition in lake.select(table, [day.day]))

        state: str = day.state
        if day.day in clear:
            state = "built" if day.day not in stale else "stale" if rows("samples") else "checked"
        elif day.is_clear:
            state = "blocked" if blocker else "checked"
        profile = day.check.profile if day.check else None
        return {
            "day": str(day.day),
            "state": state,
            "accepted": day.state == "accepted",
            **{log: rows(log) for log in EVENT_LOGS},
            "quarantined": rows("quarantine"),
            "orphan_clicks": profile and profile["clicks_by_request"] - profile["joined_clicks"],
            "bots": rows("bots"),
            "pages": rows("samples"),
            "problem": day.problem,
        }

    deliveries = lake.ledger.all(Delivery)
    latest = {run.model: run for run in sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)}
    release = OnlineStore(settings).live_release()
    return {
        "home": str(settings.home),
        "blocked": blocker and blocker.problem,
        "days": [describe(day) for day in days],
        "rows": {
            log: {
                outcome: sum(getattr(delivery, outcome) for delivery in deliveries if delivery.log == log)
                for outcome in ("accepted", "duplicates", "quarantined")
            }
            for log in (*EVENT_LOGS, *ATTRIBUTE_LOGS)
        },
        "training": [run.summary() for run in latest.values()],
        "release": release and release.model_dump(mode="json"),
    }
