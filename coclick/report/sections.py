"""What each section of the report shows, read from the ledger and the lake."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.monitoring import summary
from coclick.monitoring.ab_tests import ab_tests
from coclick.monitoring.live_models import model_cards
from coclick.monitoring.quality import Quality
from coclick.monitoring.shadow import compare_shadows
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release, model_folder
from coclick.report import charts, quality_tables, tables
from coclick.report.feature_summary import summarize
from coclick.report.titles import item_titles
from coclick.retraining.experiments import saved_experiments
from coclick.retraining.importance import live_importance
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import TrainingRun

SHOWN_DAYS = 30
SHOWN_CLICKS = 8


def live_quality(lake: Lake, days: list[Quality]) -> dict[str, Any] | None:
    if not days:
        return None
    images = []
    for metric in dict.fromkeys([days[-1]["ranking_metric"], "log_loss"]) if days[1:] else ():
        series: dict[str, dict[date, float | None]] = defaultdict(dict)
        for day in days:
            for name, measured in day["models"].items():
                value = measured[metric] and measured[metric]["value"]
                series["item CTR" if name == ITEM_CTR else name][date.fromisoformat(day["day"])] = value
        images.append(charts.over_days(f"{tables.METRIC_NAMES[metric]}, as served", series))
    last = days[-1] | {"shadow": compare_shadows(lake, date.fromisoformat(days[-1]["day"]))}
    return {"charts": images, "sections": quality_tables.sections(last), "method": quality_tables.METHOD}


def importance(lake: Lake, release: Release | None) -> dict[str, Any]:
    try:
        measured = live_importance(lake, sorted(lake.partitions["samples"]), release)
    except CoclickError as error:
        return {"caption": str(error)}
    return {"table": quality_tables.importance_table(measured), "caption": quality_tables.importance_caption(measured)}


def features(lake: Lake, release: Release | None) -> dict[str, Any]:
    measured = summarize(lake, release)
    return {
        "tables": [tables.feature_table(measured), tables.outcome_table(measured)],
        "caption": tables.feature_caption(measured),
    }


def graph_health(lake: Lake) -> dict[str, Any] | None:
    days = sorted(lake.partitions["neighbors"])[-SHOWN_DAYS:]
    with connect(lake.settings) as engine:
        for table in ("neighbors", "behaviour"):
            lake.expose(engine, table, days)
        health = engine.arrow(query_text("report/graph_health")).to_pylist()
        if not health:
            return None
        degrees = engine.rows(
            "SELECT degree, count(*) FROM (SELECT count(*) AS degree FROM neighbors WHERE day = $day GROUP BY item_id) "
            "GROUP BY degree",
            day=health[-1]["day"],
        )
    series = {name: {row["day"]: row[name] for row in health} for name in ("coverage", "churn")}
    return {
        "last": health[-1],
        "days": charts.over_days("Coverage and churn", series, shares=True),
        "degrees": charts.degrees(dict(degrees)),
    }


def neighborhood(lake: Lake, item: str | None) -> dict[str, Any] | None:
    last = sorted(lake.partitions["neighbors"])[-1:]
    with connect(lake.settings) as engine:
        for table in ("neighbors", "item_features"):
            lake.expose(engine, table, last)
        (busiest,) = engine.row("SELECT arg_max(item_id, item_clicks) FROM item_features WHERE len(neighbors) > 0")
        result = engine.run(query_text("report/neighborhood"), item=item or busiest, first=12, second=4)
        edges = result.to_arrow_table().to_pylist()
    if item and not edges:
        raise CoclickError(f"Item {item} has no neighbours to draw. Name another, or leave --item out.")
    if not edges:
        return None
    titles = item_titles(lake, [item := item or busiest, *(edge["neighbor_id"] for edge in edges)])
    return {"item": item, "title": titles[item], "chart": charts.neighborhood(item, edges, titles)}


def metrics_over_days(runs: list[TrainingRun]) -> list[str]:
    validated = [run for run in runs if run.measured("new", "auc")]
    images = []
    for metric in ("page_auc", "auc", "log_loss") if len({run.day for run in validated}) > 1 else ():
        series: dict[str, dict[date, float | None]] = defaultdict(dict)
        for run in validated:
            series[run.model][run.day] = run.measured("new", metric)
        series["item CTR"] = {run.day: run.measured("baseline", metric) for run in validated}
        images.append(charts.over_days(f"{tables.METRIC_NAMES[metric]} on each day's holdout", series))
    return images


def verdict(run: TrainingRun) -> dict[str, Any]:
    if not (slices := run.metrics.get("slices")):
        return {"run": run}
    curves = {
        label: run.metrics["reliability"][role]
        for role, label in tables.ROLES.items()
        if role in run.metrics["reliability"]
    }
    gains = {
        name.removeprefix("history "): gain
        for name, part in slices.items()
        if name.startswith("history") and (gain := part["new - baseline"]["auc"])
    }
    outcomes = [tables.outcome_gate_table(run.metrics["outcomes"])] if run.metrics.get("outcomes") else []
    return {
        "run": run,
        "tables": [tables.overall_table(run.metrics, run.model), tables.slice_table(slices), *outcomes],
        "charts": [charts.calibration(curves), charts.gain_by_history(gains)],
    }


def experiments(lake: Lake) -> list[dict[str, Any]]:
    """The latest results of each study."""
    latest = {study: results for results in saved_experiments(lake.settings) for study in results["studies"]}
    return [
        {"table": tables.study_table(results, study), "caption": tables.experiment_caption(results)}
        for study, results in latest.items()
    ]


def serving(lake: Lake) -> dict[str, Any]:
    return {
        "parity": tables.parity_table(summary.parity(lake)),
        "delays": tables.delay_table(summary.release_delays(lake)),
        "tests": [{"caption": tables.ab_caption(test), "table": tables.ab_table(test)} for test in ab_tests(lake)],
    }


def prediction(lake: Lake, release: Release | None, request: str | None) -> dict[str, Any] | None:
    """A live DCIN's relevance scores on a page of the last day: the given one, or a clicked one with most context."""
    names = [name for name, card in model_cards(lake.settings, release).items() if card.name in ("dcin", "gdcin")]
    if not release or not names:
        return None
    from coclick.training.data.samples import read_items
    from coclick.training.evaluation.explanations import ciu_relevances  # torch takes seconds to import
    from coclick.training.model import Model

    day = max(lake.partitions["samples"])
    with connect(lake.settings) as engine:
        lake.expose(engine, "samples", [day])
        page = engine.run(
            "FROM samples WHERE request_id = coalesce($request, request_id) "
            "ORDER BY list_contains(labels, true) DESC, len(flatten(context)) DESC, event_time DESC LIMIT 1",
            request=request,
        ).to_arrow_table()
    if request and not len(page):
        raise CoclickError(f"{day} has no page with the request id {request}. Name another, or leave --request out.")
    if not len(page):
        return None
    model = Model.load(
        ArtifactStore(lake.settings).require(release, model_folder(lake.settings, release.models[names[0]].id))
    )
    labels = page["labels"][0].as_py()
    items = read_items(lake.paths(lake.select("item_features", [day - timedelta(days=1)])))
    relevances = ciu_relevances(model, page, items, slot=labels.index(max(labels)))
    config = model.card.training.network
    clicks = relevances.around_clicks[:SHOWN_CLICKS]
    scored = [*relevances.candidates, *clicks, *(pair for _, scores in clicks for pair in scores)]
    return {
        "titles": item_titles(lake, [relevances.item, *(item for item, _ in scored)]),
        "model": names[0],
        "request": page["request_id"][0].as_py(),
        "relevances": relevances,
        "clicks": [(click, _shaded(scores, config.k1)) for click, scores in clicks],
        "candidates": _shaded(relevances.candidates, config.k2),
    }


def _shaded(scores: list[tuple[str, float]], top: int) -> list[dict[str, Any]]:
    """Each item with its score, that score min-max scaled within the row, and whether the CIU keeps it."""
    ordered = sorted((score for _, score in scores), reverse=True)
    return [
        {
            "item": item,
            "score": score,
            "shade": (score - ordered[-1]) / (ordered[0] - ordered[-1] or 1),
            "kept": score >= ordered[:top][-1],
        }
        for item, score in scores
    ]
