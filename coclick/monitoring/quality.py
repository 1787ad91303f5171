"""The stored quality of the days that models served: its falls, and its gain over item CTR. Quick to import."""

import math
from datetime import date, timedelta
from statistics import fmean
from typing import Any

from coclick.model_inputs import ITEM_CTR
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import DayQuality
from coclick.training.evaluation.metrics import METRIC_NAMES

type Quality = dict[str, Any]
type Interval = dict[str, float]

SHOWN_DAYS, COMPARED_DAYS = 28, 7


def stored_quality(lake: Lake, until: date | None = None, days: int = SHOWN_DAYS) -> list[Quality]:
    """Of the days that end with `until`, or with the last built day. Oldest first."""
    if not (last := until or max(lake.partitions["samples"], default=None)):
        return []
    records = lake.ledger.all(DayQuality, DayQuality.day.between(last - timedelta(days=days - 1), last))
    return [record.figures for record in sorted(records, key=lambda record: record.day)]


def describe_quality(quality: Quality) -> str:
    model, metric = quality["answering"], quality["ranking_metric"]
    ours, theirs = (quality["models"][name][metric] for name in (model, ITEM_CTR))
    if not ours:
        return f"{quality['day']} has too few users or clicks to measure"
    figure = f"{model} served {quality['day']} with an {METRIC_NAMES[metric]} of {ours['value']:.3f}"
    return figure if model == ITEM_CTR else f"{figure}, against {theirs['value']:.3f} for item CTR"


def describe_falls(quality: Quality, earlier: list[Quality], settings: Settings) -> list[str]:
    """Each way in which the answering model did worse, by more than the limit and the sampling noise together."""
    model, limit, falls = quality["answering"], settings.checks.max_quality_fall, []
    ours, theirs = quality["models"][model], quality["models"][ITEM_CTR]
    for metric in dict.fromkeys([quality["ranking_metric"], "auc"]):
        if not (today := ours[metric]):
            continue
        figure = f"its {METRIC_NAMES[metric]} was {today['value']:.3f}"
        gain = quality["gains"].get(model, {}).get(metric)
        past = [value for day in earlier[-COMPARED_DAYS:] if (value := day["models"][day["answering"]][metric])]
        if past and subtract(today, usual := mean(past))["high"] < -limit:
            falls.append(f"{figure}, down from {usual['value']:.3f} on the days before")
        elif gain and gain["high"] < -settings.gate.ranking_margin:
            falls.append(f"{figure}, and item CTR's {theirs[metric]['value']:.3f}")
    if ratio := ours["calibration"]:
        # Item CTR's own error shows an unusual day, such as a sale.
        allowed = 2 * settings.gate.calibration + abs(theirs["calibration"]["value"] - 1) + margin(ratio)
        if abs(ratio["value"] - 1) > allowed:
            falls.append(f"it predicted {ratio['value']:.2f} clicks for each real one")
    if not falls:
        return []
    return [f"The quality of {model} fell on {quality['day']}: {'; '.join(falls)}. See `coclick evaluate`."]


def compared_days(days: list[Quality]) -> tuple[str, list[Quality], list[Quality]]:
    """The ranking metric, and the older and newer half of the recent days that have a model's gain in it."""
    metric = days[-1]["ranking_metric"] if days else "auc"
    measured = [day for day in days if day["gains"].get(day["answering"], {}).get(metric)][-2 * COMPARED_DAYS :]
    return metric, measured[: len(measured) // 2], measured[len(measured) // 2 :]


def margin(interval: Interval) -> float:
    return interval["high"] - interval["value"]


def mean(intervals: list[Interval]) -> Interval:
    """Days are taken as independent."""
    return _interval(fmean(each["value"] for each in intervals), math.hypot(*map(margin, intervals)) / len(intervals))


def subtract(first: Interval, second: Interval) -> Interval:
    return _interval(first["value"] - second["value"], math.hypot(margin(first), margin(second)))


def _interval(value: float, margin: float) -> Interval:
    return {"value": value, "low": value - margin, "high": value + margin}
