"""Each test day is ranked through `Client.rank` by the previous night's release, and scored by the references."""

import multiprocessing
import os
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.real_logs import references
from benchmarks.real_logs.datasets import DATA, DATASETS, Dataset
from benchmarks.shops import RESULTS
from coclick import Client
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.release.manifest import live_release
from coclick.report.training_set import export_training_set
from coclick.settings import SETTINGS_FILE, Settings
from coclick.settings.serving import Serving
from coclick.spec.features import CLICK
from coclick.tables.query import query_lake
from coclick.utils.resources import cores

SEEDS, NIGHTS, RECOMMENDED = 3, 3, 20
# In shadow, so that the default's choice is among GIN and DCIN alone.
OTHERS = 'serving.shadow = ["dnn", "lightgbm"]\n'
SHOP = Shop(items=4000, users=12_000, pages_per_day=10_000, days=8, seed=1)

# By model and then by the label's column: a score for each test row.
type Scores = dict[str, dict[str, list[float]]]


def run() -> dict[str, Any]:
    if not DATA.is_dir():
        return {"skipped": f"there is no {DATA}; set PUBLIC_DATA"}
    with (
        tempfile.TemporaryDirectory(dir=RESULTS) as scratch,
        patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool,
    ):
        exports = {name: pool.submit(_export, each, Path(scratch, name)) for name, each in DATASETS.items()}
        jobs = {
            name: [pool.submit(_one_seed, each, exports[name].result(), seed) for seed in range(SEEDS)]
            for name, each in DATASETS.items()
        }
        shop = pool.submit(_shop_recall, Path(scratch, "shop"))
        results = {name: _summary([job.result() for job in seeds]) for name, seeds in jobs.items()}
        return results | {"simulated shop": {"recall": shop.result()}}


def _export(dataset: Dataset, folder: Path) -> Path:
    export_training_set(dataset.built_home(folder), path := folder / "impressions.parquet")
    return path


def _read(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path).sort_values(["event_time", "request_id"], kind="stable", ignore_index=True)


def _one_seed(dataset: Dataset, export: Path, seed: int) -> dict[str, Any]:
    rows, scores = _read(export), defaultdict[str, dict[str, list[float]]](lambda: defaultdict(list))
    days, labels = sorted(rows["day"].unique()), [name for name in rows if name.startswith("label")]
    settings = dataset.home(export.with_name(f"seed {seed}"), f"{OTHERS}training.seed = {seed}")
    answering, clicks = [], defaultdict(list)
    if dataset.is_realtime:
        for click in query_lake(Settings.load(export.parent), "FROM clicks").to_pylist():
            clicks[click["request_id"]].append(click)
    for day in days[-NIGHTS:]:
        Plan(settings, [day - timedelta(days=1)]).run()
        if day in days[-dataset.test_days :]:
            answering.append(_rank(settings, rows[rows["day"] == day], clicks, scores))
            for label in labels:
                scores["LightGBM reference"][label] += [*references.boosted(rows, day, label, dataset, seed)]
            if not seed:  # they have no randomness
                scores["logistic regression on ids"]["label"] += [
                    *references.logistic_on_ids(rows, day, "label", dataset)
                ]
            if not seed and dataset.is_realtime:
                scores["logistic regression on rates"]["label"] += [*references.logistic_on_rates(rows, day, "label")]
    if not seed:
        pair = [scores[name]["label"] for name in ("LightGBM reference", "logistic regression on ids")]
        scores["the mean of those two"]["label"] = [*np.mean(pair, axis=0)]
    test = rows[rows["day"].isin(days[-dataset.test_days :])]
    return {
        "rows": len(test),
        "answering": answering,
        "recall": _recall(settings, rows),
        "models": {
            model: {label: _measure(dataset, test, label, values) for label, values in heads.items()}
            for model, heads in scores.items()
        },
    }


def _rank(settings: Settings, rows: pd.DataFrame, clicks: dict[str, list[dict[str, Any]]], scores: Scores) -> str:
    """Add every model's scores, and return the default's name. One that is not live gives way to item CTR."""
    client, release = _client(settings), live_release(settings)
    assert release
    models = {name: name if release.has_model(name) else "item_ctr" for name in (*settings.trained_models, "item_ctr")}
    heads = {CLICK: "label"} | {name: f"label_{name}" for name in settings.outcomes}
    for _, (first, *others) in groupby(rows.to_dict("records"), key=itemgetter("request_id")):
        items = [row["item_id"] for row in (first, *others)]
        user, time, request = first["user_id"], first["event_time"].to_pydatetime(), {"tab": first.get("request_tab")}
        candidates = list(first["candidates"]) or None
        ranked = {
            name: client.rank(user, items, None, candidates, live, time, request=request)
            for name, live in models.items()
        }
        for name, ranking in (ranked | {"default": ranked[release.best_model]}).items():
            for head, label in heads.items():
                scores[name][label] += ranking.probabilities.get(head, ranking.scores)
        for click in clicks.get(first["request_id"], ()):
            client.click(user, click["item_id"], items, event_time=click["event_time"])
    return release.best_model


def _client(settings: Settings) -> Client:
    return Client(settings.model_copy(update={"serving": Serving(parity_sample=0)}))


def _measure(dataset: Dataset, rows: pd.DataFrame, label: str, scores: list[float]) -> dict[str, float]:
    """No log loss, since a served score is for the top position."""
    rows = rows.assign(score=scores).dropna(subset=label)  # the last minutes' outcomes are not known yet
    keys = [rows[name] for name in dataset.ranked_within]
    ranks, groups = rows["score"].groupby(keys).rank(), rows[label].groupby(keys)
    sizes, clicks = groups.size(), groups.sum()
    aucs = ((ranks * rows[label]).groupby(keys).sum() - clicks * (clicks + 1) / 2) / (clicks * (sizes - clicks))
    mixed = clicks.between(1, sizes - 1)
    within = np.average(aucs[mixed], weights=sizes[mixed] if dataset.is_weighted else None)
    return {"auc": roc_auc_score(rows[label], rows["score"]), "within": within}


def _recall(settings: Settings, rows: pd.DataFrame) -> dict[str, float]:
    """The mean share of a user's clicks on the last day that are among the items recommended at its start."""
    client, day = _client(settings), rows["day"].max()
    clicked = rows[(rows["day"] == day) & (rows["label"] == 1)].groupby("user_id")["item_id"].agg(set)
    start, popular = settings.start_of(day), client.recommend(None, RECOMMENDED).items
    found = {
        "recommend": [client.recommend(user, RECOMMENDED, at=start).items for user in clicked.index],
        "most clicked": [popular] * len(clicked),
    }
    return {
        name: float(
            np.mean([len(clicks & {*items}) / len(clicks) for clicks, items in zip(clicked, lists, strict=True)])
        )
        for name, lists in found.items()
    }


def _shop_recall(folder: Path) -> dict[str, float]:
    """The model only orders the items, so none is trained."""
    SHOP.write(folder / "logs", date(2026, 3, 31))
    (folder / SETTINGS_FILE).touch()
    Plan(settings := Settings.load(folder), [date(2026, 3, 30)], "publish").run()
    Plan(settings, until="features").run()
    export_training_set(settings, path := folder / "impressions.parquet", date(2026, 3, 31))
    return _recall(settings, _read(path))


def _summary(seeds: list[dict[str, Any]]) -> dict[str, Any]:
    """Each figure's mean over the seeds, and its range."""
    figures = pd.concat(pd.json_normalize(seed["models"], sep=": ") for seed in seeds)
    return {
        "rows": seeds[0]["rows"],
        "answering": [seed["answering"] for seed in seeds],
        "recall": seeds[0]["recall"],
        "figures": figures.agg(["mean", "min", "max"]).round(4).to_dict(),
    }
