"""Serving summaries for `status` and the report. Read-only, and quick to import."""

import json
from datetime import date
from typing import Any

from coclick.settings import Settings
from coclick.storage.home_files import home_files
from coclick.storage.lake import Lake
from coclick.storage.records import SUMMARY_METRICS, PastRelease, TrainingRun
from coclick.utils.checksums import is_readable

SHOWN_DAYS = 14
MIN_LOOKUPS = 20


def parity(lake: Lake) -> list[dict[str, Any]]:
    """For each day of lookups: how many were recomputed, and the share that differs in each feature."""
    stored, folder = home_files(lake.settings), lake.settings.home / "served" / "parity"
    paths = filter(is_readable, stored.pull(folder, only=stored.files(folder)[-SHOWN_DAYS:]))
    return [{key: value for key, value in json.loads(path.read_bytes()).items() if key != "inputs"} for path in paths]


def release_delays(lake: Lake) -> list[dict[str, Any]]:
    """How long after its end each day first went live. Until then, requests got the features of an earlier day."""
    first: dict[str, PastRelease] = {}
    for release in sorted(lake.ledger.all(PastRelease), key=lambda release: release.released_at):
        first.setdefault(release.manifest["day"], release)
    delays = {day: live.released_at - lake.settings.end_of(date.fromisoformat(day)) for day, live in first.items()}
    return [
        {"day": day, "release": first[day].id, "minutes_after_midnight": round(delay.total_seconds() / 60, 1)}
        for day, delay in sorted(delays.items())[-SHOWN_DAYS:]
    ]


def outcome_figures(run: TrainingRun) -> dict[str, dict[str, Any]]:
    """The gate's figures for each outcome, named as in `TrainingRun.summary`. The baseline is a constant."""
    return {
        name: {key: figures.get(key) for key in ("rows", "positives", "note")}
        | {
            prefix + metric: (figures.get(role, {}).get(metric) or {}).get("value")
            for role, prefix in {"new": "", "baseline": "baseline_"}.items()
            for metric in (*SUMMARY_METRICS, "calibration")
        }
        for name, figures in run.metrics.get("outcomes", {}).items()
    }


def parity_failure(verdict: dict[str, Any], settings: Settings) -> str | None:
    if verdict["lookups"] < MIN_LOOKUPS or verdict.get("unexplained", 0) <= settings.checks.max_parity_difference:
        return None
    return f"Parity failed: {describe_parity(verdict)} (checks.max_parity_difference). See docs/serving.md for causes."


def describe_parity(verdict: dict[str, Any]) -> str:
    if not verdict["lookups"]:
        return f"the {verdict['waiting']:,} sampled lookups of {verdict['day']} are waiting for that day's logs"
    differing = ", ".join(f"{name} in {share:.1%}" for name, share in verdict["differing"].items() if share)
    outcome = f"differ from the lake: {differing}" if differing else "all match the lake"
    return f"{verdict['lookups']:,} sampled lookups of {verdict['day']} {outcome}"
