"""The report's opening: whether ranking beats item CTR, whether that is rising, and what needs attention."""

from dataclasses import dataclass
from typing import Any

from coclick.model_inputs import ITEM_CTR
from coclick.monitoring.health import problems
from coclick.monitoring.quality import Interval, Quality, compared_days, margin, mean, subtract
from coclick.release.manifest import Release
from coclick.settings import Settings
from coclick.storage.records import TrainingRun
from coclick.training.evaluation.metrics import METRIC_NAMES, ranking_metric

PAIRS = {"page_auc": "of the same page", "user_auc": "that the same user saw that day", "auc": "of any page"}


@dataclass(frozen=True)
class Answer:
    headline: str
    details: list[str]
    is_good: bool = False


def answer(days: list[Quality], runs: list[TrainingRun], release: Release | None, answering: str | None) -> Answer:
    if not release:
        return Answer("Nothing is live yet.", [])
    if answering == ITEM_CTR:
        return Answer("No trained model answers, so items are ranked by their click rate (item CTR).", [])
    metric, older, newer = compared_days(days)
    if newer:
        ours, theirs = (
            mean([day["models"][name or day["answering"]][metric] for day in newer]) for name in (None, ITEM_CTR)
        )
        gain = _mean_gain(newer, metric)
        return _answer(metric, ours, theirs, gain, f"As served on {_span(newer)}", _trend(gain, older, metric))
    run = next((run for run in runs if answering and run.id == release.models[answering].id), None)
    if not run or not (measured := run.metrics.get("slices", {}).get("all")):
        return Answer(f"{answering} answers, and has not been measured yet.", [])
    metric = ranking_metric(measured["new"])
    ours, theirs, gain = (measured[role][metric] for role in ("new", "baseline", "new - baseline"))
    source = f"On the {run.metrics['holdout']['pages']:,} newest pages, which {answering} has not learned"
    return _answer(metric, ours, theirs, gain, source, _trend(gain, [], metric))


def needs_attention(settings: Settings, status: dict[str, Any]) -> list[str]:
    held = [
        f"{run['model']} of {run['day']} was {run['state']}: {'; '.join(run['reasons'])}."
        for run in status["training"]
        if run["state"] in ("rejected", "retired", "skipped") and run["model"] in settings.trained_models
    ]
    return [*problems(settings, status), *held, *status["notes"]]


def _answer(metric: str, ours: Interval, theirs: Interval, gain: Interval, source: str, trend: str) -> Answer:
    verdict = "better than" if gain["low"] > 0 else "worse than" if gain["high"] < 0 else "not clearly different from"
    size = (
        f"{source}, a clicked item outranked an unclicked one {PAIRS[metric]} {ours['value']:.1%} of the time, against "
        f"{theirs['value']:.1%} with item CTR: {_points(gain)} of {METRIC_NAMES[metric]}."
    )
    return Answer(f"Ranking is {verdict} sorting by click rate (item CTR).", [size, trend], gain["low"] > 0)


def _trend(gain: Interval, older: list[Quality], metric: str) -> str:
    if not older:
        return "It is too early to say whether that is rising. That takes two days served by a model."
    change = subtract(gain, _mean_gain(older, metric))
    direction = "is rising" if change["low"] > 0 else "is falling" if change["high"] < 0 else "has not clearly changed"
    return f"The gain {direction}: {_points(change)} since {_span(older)}."


def _span(days: list[Quality]) -> str:
    return " to ".join(dict.fromkeys([days[0]["day"], days[-1]["day"]]))


def _mean_gain(days: list[Quality], metric: str) -> Interval:
    return mean([day["gains"][day["answering"]][metric] for day in days])


def _points(interval: Interval) -> str:
    return f"{100 * interval['value']:+z.1f} ± {100 * margin(interval):.1f} points"
