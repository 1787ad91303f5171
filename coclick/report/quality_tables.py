"""Live quality, shadow scores and importance as tables of text."""

from typing import Any

from coclick.model_inputs import ITEM_CTR
from coclick.monitoring.quality import Quality, describe_quality
from coclick.report.tables import Table, with_interval
from coclick.training.evaluation.metrics import METRIC_NAMES
from coclick.utils.progress import pluralize

METHOD = (
    "± gives 95% intervals over users. AUC is the chance that a clicked item outscores an unclicked one, and NDCG "
    "rewards clicks near the top; higher is better. Lower log loss is better. Calibration is predicted clicks over "
    "real ones. Figures with too few users, pages or clicks behind them are left out."
)


def sections(quality: Quality) -> list[tuple[str, Table | None]]:
    """Each table of a day, with its caption."""
    size = f"{quality['rows']:,} impressions on {pluralize(quality['pages'], 'page')}"
    if quality["share"] < 1:
        size += f", those of {quality['share']:.0%} of the users"
    if quality["gains"]:
        caption = f"{describe_quality(quality)} ({size})."
    else:
        caption = f"No trained model served {quality['day']}, so only item CTR is scored ({size})."
    found: list[tuple[str, Table | None]] = [(caption, _model_table(quality))]
    if (slices := _slice_table(quality))[1]:
        found.append(
            (f"{quality['answering']} by surface, and for users and items with no earlier impressions:", slices)
        )
    return found + [(_shadow_caption(each), _shadow_table(each)) for each in quality.get("shadow", [])]


def _metrics(quality: Quality) -> list[str]:
    ranking = quality["ranking_metric"]
    return list(dict.fromkeys([ranking, *["ndcg"] * (ranking == "page_auc"), "auc", "log_loss", "calibration"]))


def _gain_heading(quality: Quality) -> str:
    return f"{METRIC_NAMES[quality['ranking_metric']]} over item CTR"


def _model_table(quality: Quality) -> Table:
    metrics, ranking = _metrics(quality), quality["ranking_metric"]
    rows = [
        [
            "item CTR" if name == ITEM_CTR else name,
            *(with_interval(measured[metric]) for metric in metrics),
            with_interval(quality["gains"].get(name, {}).get(ranking), signed=True),
        ]
        for name, measured in sorted(quality["models"].items(), key=lambda each: each[0] != quality["answering"])
    ]
    return ["Model", *(METRIC_NAMES[metric] for metric in metrics), _gain_heading(quality)], rows


def _slice_table(quality: Quality) -> Table:
    metrics, ranking = _metrics(quality), quality["ranking_metric"]
    gains = {ranking: _gain_heading(quality), "auc": "AUC over item CTR"} if quality["answering"] != ITEM_CTR else {}
    rows = [
        [
            name,
            part["rows"],
            *(with_interval(part["model"][metric]) for metric in metrics),
            *(with_interval(part["gain"][metric], signed=True) for metric in gains),
        ]
        for name, part in quality["slices"].items()
        if any(part["model"].values())
    ]
    return ["", "Impressions", *(METRIC_NAMES[metric] for metric in metrics), *gains.values()], rows


def _shadow_caption(shadow: dict[str, Any]) -> str:
    return (
        f"In shadow, {shadow['shadow']} scored {pluralize(shadow['requests'], 'request')}, in "
        f"{shadow['milliseconds']:.1f} ms at the median, and the logs have {pluralize(shadow['pages'], 'page')} of "
        f"them. Those were ordered by {shadow['answering']}, which favours it in all but AUC at the same position."
    )


def _shadow_table(shadow: dict[str, Any]) -> Table | None:
    figures = shadow["figures"]
    rows = [
        [METRIC_NAMES[metric], *(with_interval(figures[side][metric], side == "difference") for side in figures)]
        for metric, estimate in figures.get("shadow", {}).items()
        if estimate
    ]
    return (["", shadow["answering"], shadow["shadow"], "Difference"], rows) if rows else None


def importance_table(importance: dict[str, Any]) -> Table:
    metrics = list(dict.fromkeys(["log_loss", importance["ranking_metric"], "auc"]))
    rows = [
        [each["name"], each["entity"], *(with_interval(each[metric], signed=True) for metric in metrics)]
        for each in importance["inputs"]
    ]
    return ["Input", "Of the", "Rise in log loss", *(f"Fall in {METRIC_NAMES[name]}" for name in metrics[1:])], rows


def importance_caption(importance: dict[str, Any]) -> str:
    return (
        f"What {importance['model']} loses when one input's values are shuffled, on {importance['rows']:,} impressions "
        "that it has not learned. An input that others can stand in for loses little, and one of a user or a request "
        "may raise the log loss without changing any page's order. ± gives 95% intervals over users."
    )
