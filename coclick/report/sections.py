"""What each section of the report shows, read from the ledger and the lake."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.model_inputs import MODEL_INPUTS
from coclick.monitoring import summary
from coclick.monitoring.ab_tests import ab_tests
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release, model_folder
from coclick.report import charts, tables
from coclick.report.feature_summary import summarize
from coclick.retraining.experiments import saved_experiments
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import TrainingRun

SHOWN_DAYS = 30
SHOWN_CLICKS = 8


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
    return {"item": item or busiest, "chart": charts.neighborhood(item or busiest, edges)} if edges else None


def metrics_over_days(runs: list[TrainingRun]) -> list[str]:
    validated = [run for run in runs if run.measured("new", "auc")]
    images = []
    for metric in ("page_auc", "auc", "log_loss") if validated else ():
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
    models = {
        name: model for name, model in (release.models if release else {}).items() if "context" in MODEL_INPUTS[name]
    }
    if not release or not models:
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
        ArtifactStore(lake.settings).require(release, model_folder(lake.settings, next(iter(models.values())).id))
    )
    labels = page["labels"][0].as_py()
    items = read_items(lake.paths(lake.select("item_features", [day - timedelta(days=1)])))
    relevances = ciu_relevances(model, page, items, slot=labels.index(max(labels)))
    config = model.card.training.network
    return {
        "model": model.card.name,
        "request": page["request_id"][0].as_py(),
        "relevances": relevances,
        "clicks": [(click, _shaded(scores, config.k1)) for click, scores in relevances.around_clicks[:SHOWN_CLICKS]],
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
