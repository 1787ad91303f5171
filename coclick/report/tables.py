"""Measurements as tables of text."""

from typing import Any

from coclick.model_inputs import ITEM_CTR
from coclick.training.evaluation.metrics import METRIC_NAMES, ranking_metric
from coclick.utils.progress import pluralize

type Table = tuple[list[str], list[list[Any]]]

AB_METRICS = {
    "ctr": "CTR",
    "revenue_per_thousand": "Revenue per thousand impressions",
    "order_value_per_user": "Order value per user",
}
ROLES = {
    "new": "New model",
    "live": "Live model",
    "baseline": "Item CTR",
    "new - live": "New minus live",
    "new - baseline": "New minus item CTR",
}


def with_interval(estimate: dict[str, float] | None, signed: bool = False) -> str:
    if not estimate:
        return ""
    return f"{estimate['value']:{'+' if signed else ''}z.4f} ± {estimate['high'] - estimate['value']:.4f}"


def experiment_caption(results: dict[str, Any]) -> str:
    holdout = results["holdout"]
    return (
        f"Means over {results['seeds']} seed(s) on {holdout['pages']:,} held-out pages from {holdout['start']}, "
        f"with {results['freshness']} histories. ± gives 95% intervals over users and seeds; "
        "differences are paired. AUCs use the scores as served, and log loss adjusts for position and hour."
    )


def study_table(results: dict[str, Any], study: str) -> Table:
    measured = [*results["studies"][study], results["baseline"]]
    within = ranking_metric(results["baseline"])
    shown = list(dict.fromkeys([within, "position_auc", "auc", "log_loss"]))
    gains = {
        f"{METRIC_NAMES[within]} over item CTR": ("gain_over_baseline", within),
        "AUC over the first row": ("difference", "auc"),
    }
    rows = [
        [
            row["variant"],
            *(with_interval(row.get(metric)) for metric in shown),
            *(with_interval((row.get(key) or {}).get(metric), signed=True) for key, metric in gains.values()),
            f"{row['seconds']:.0f} s" if row["seconds"] else "",
        ]
        for row in measured
    ]
    return [study, *(METRIC_NAMES[metric] for metric in shown), *gains, "Training"], rows


def overall_table(metrics: dict[str, Any], model: str) -> Table:
    measured = {label: metrics["slices"]["all"].get(role) for role, label in ROLES.items()}
    for name, scores in metrics.get("contenders", {}).items():
        if name not in (model, ITEM_CTR):
            measured["A constant" if name == "constant" else f"Live {name}"] = scores
    columns = {label: measured[label] for label in sorted(measured, key=lambda w: " minus " in w) if measured[label]}
    rows = [
        [name, *(with_interval(scores.get(metric), signed=" minus " in label) for label, scores in columns.items())]
        for metric, name in METRIC_NAMES.items()
    ]
    return ["", *columns], rows


def outcome_gate_table(outcomes: dict[str, Any]) -> Table:
    roles = [role for role in ROLES if any(figures.get(role) for figures in outcomes.values())]
    rows = [
        [
            f"{name}: {METRIC_NAMES[metric] if metric else figures['note']}",
            figures["rows"],
            figures["positives"],
            *(with_interval((figures.get(role) or {}).get(metric), signed=" - " in role) for role in roles),
        ]
        for name, figures in outcomes.items()
        for metric in (("auc", "log_loss", "calibration") if "new" in figures else [None])
    ]
    labels = ROLES | {"baseline": "A constant", "new - baseline": "New minus a constant"}
    return ["Outcome", "Rows", "Positives", *(labels[role] for role in roles)], rows


def feature_table(summary: dict[str, Any]) -> Table:
    rows = [
        [
            *(feature[key] for key in ("name", "entity", "type", "source")),
            _formatted(feature["coverage"], ".1%"),
            _formatted(feature["drift"], ".2f"),
            ", ".join(feature["models"]),
        ]
        for feature in summary["features"]
    ]
    return ["Feature", "Entity", "Type", "Source", "Coverage", "Drift", "Read by"], rows


def outcome_table(summary: dict[str, Any]) -> Table:
    def window(minutes: int) -> str:
        return pluralize(minutes // 1440, "day") if minutes >= 1440 else pluralize(minutes, "minute")

    rows = [
        [
            *(outcome["name"], outcome["source"], window(outcome["window_minutes"])),
            *(outcome["impressions"], outcome["positives"], _formatted(outcome["rate"], ".2%")),
            ", ".join(outcome["models"]),
        ]
        for outcome in summary["outcomes"]
    ]
    return ["Outcome", "Source", "Window", "Impressions", "Positives", "Rate", "Predicted by"], rows


def feature_caption(summary: dict[str, Any]) -> str:
    if not summary["day"]:
        return "No day has samples yet, so nothing is measured."
    return (
        f"Coverage is the share of the impressions of {summary['day']} that have the feature. Drift, from 0 to 1, "
        "compares that day with the week before. Rates are of the last week whose labels are known."
    )


def _formatted(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def slice_table(slices: dict[str, Any]) -> Table:
    roles = [role for role in ("new", "new - baseline", "new - live") if role in slices["all"]]
    columns = [(role, metric) for metric in ("auc", "log_loss") for role in roles]
    rows = [
        [name, part["rows"], *(with_interval(part[role][metric], signed=" - " in role) for role, metric in columns)]
        for name, part in slices.items()
        if name != "all" and part["new"]["auc"]
    ]
    return ["", "Rows", *(f"{ROLES[role]}: {METRIC_NAMES[metric]}" for role, metric in columns)], rows


def ab_caption(test: dict[str, Any]) -> str:
    if not test["metrics"]:
        return f"Test {test['name']}: the built logs do not have pages from both arms yet."
    return f"Test {test['name']}, {test['first_day']} to {test['last_day']}. ± gives 95% intervals over users."


def ab_table(test: dict[str, Any]) -> Table:
    arms = test["arms"]
    rows = [[name.capitalize(), *(f"{arm[name]:,}" for arm in arms.values()), ""] for name in ("users", "impressions")]
    for name, measured in test["metrics"].items():
        lift = measured["lift"]
        lift_text = f"{lift['value']:+.1%} ± {lift['high'] - lift['value']:.1%}" if lift else "too little data"
        rows.append([AB_METRICS[name], *(with_interval(measured[arm]) for arm in arms), lift_text])
    return ["", *(f"{arm.capitalize()} {totals['model']}" for arm, totals in arms.items()), "Lift"], rows


def parity_table(verdicts: list[dict[str, Any]]) -> Table:
    features = list(dict.fromkeys(name for verdict in verdicts for name in verdict["differing"]))
    rows = [
        [day["day"], day["lookups"], *(f"{day['differing'][name]:.1%}" if day["lookups"] else "" for name in features)]
        for day in reversed(verdicts)
    ]
    return ["Day", "Lookups", *(name.replace("_", " ").capitalize() for name in features)], rows


def delay_table(delays: list[dict[str, Any]]) -> Table:
    rows = [[delay["day"], delay["release"], round(delay["minutes_after_midnight"])] for delay in reversed(delays)]
    return ["Features of", "Release", "Live, minutes after midnight"], rows
