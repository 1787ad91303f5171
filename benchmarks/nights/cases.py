"""The default model, against one trained from scratch that night and item CTR, on all of the next day's pages."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pyarrow.csv

from benchmarks.nights import replay
from benchmarks.shops import RESULTS, checkout, day_holdout
from coclick.onboarding.simulation import Shop
from coclick.pipeline import steps
from coclick.release.manifest import live_release, model_folder
from coclick.retraining.sample_export import export_samples
from coclick.settings import SETTINGS_FILE, Settings
from coclick.training.evaluation.metrics import difference
from coclick.training.model import Model
from coclick.training.trainer import train

NIGHTS, LAST_DAY, CORRUPT_DAY = 30, date(2026, 3, 31), date(2026, 3, 22)
DAYS = replay.DAYS_BEFORE + NIGHTS
UNUSUAL_DAYS = {8: (2, 0.5), 9: (2, 0.5)} | dict.fromkeys(range(13, 20), (1, -0.9))
SHOPS = {
    "dense": Shop(items=400, users=300, pages_per_day=1200, days=DAYS, unusual_days=UNUSUAL_DAYS),
    "sparse": Shop(items=2000, users=6000, pages_per_day=2000, days=DAYS, unusual_days=UNUSUAL_DAYS),
}
MODEL = "gin"


def run() -> dict[str, Any]:
    return {name: compare(shop) for name, shop in SHOPS.items()}


def compare(shop: Shop) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        source, current, previous = (Path(name, part) for part in ("source", "current", "previous"))
        shop.write(source, LAST_DAY)
        _corrupt_clicks(source)
        for home in (current, previous):
            home.mkdir()
            (home / SETTINGS_FILE).write_text(f"training.models = ['{MODEL}']")
        command = [sys.executable, "-P", replay.__file__, str(source), str(previous)]
        environment = os.environ | {"PYTHONPATH": str(checkout("afc137a"))}
        costs_before = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

        settings, costs, nights = Settings.load(current), [], []
        for day in replay.nights(source, current):
            if costs and day != CORRUPT_DAY:
                nights.append(_score(settings, day))
            costs.append(replay.retrain(current))
            shutil.rmtree(current / "fresh", ignore_errors=True)
            train(export_samples(*steps.built_days(settings, "samples"), current / "samples", MODEL), current / "fresh")
    return {
        "mean_auc_minus_fresh": mean(night["auc_minus_fresh"] for night in nights),
        "nights_worse_than_item_ctr": sum(night["is_worse_than_item_ctr"] for night in nights),
        "cost": {key: [sum(cost[key] for cost in side) for side in (costs, costs_before)] for key in costs[0]},
        "nights": nights,
        "costs": costs,
    }


def _corrupt_clicks(source: Path) -> None:
    """Move each click to a random item of its page."""
    clicks, shown = (pyarrow.csv.read_csv(source / log / f"{CORRUPT_DAY}.csv") for log in ("clicks", "page_views"))
    pages = shown.group_by("request_id").aggregate([("item_id", "list")]).to_pydict()
    items, random = dict(zip(pages["request_id"], pages["item_id_list"], strict=True)), np.random.default_rng(0)
    wrong = [str(random.choice(items[request])) for request in clicks["request_id"].to_pylist()]
    (source / "corrupt").mkdir()
    corrupt = clicks.set_column(clicks.column_names.index("item_id"), "item_id", [wrong])
    pyarrow.csv.write_csv(corrupt, source / "corrupt" / f"{CORRUPT_DAY}.csv")


def _score(settings: Settings, day: date) -> dict[str, Any]:
    holdout, release = day_holdout(settings, day), live_release(settings)
    assert release
    item_ctr = served = holdout.measure(holdout.item_ctr())
    if model := release.models.get(release.best_model):
        served = holdout.measure(holdout.scores(Model.load(model_folder(settings, model.id))))
    fresh = holdout.measure(holdout.scores(Model.load(settings.home / "fresh")))
    gains, versus_fresh = difference(served, item_ctr), difference(served, fresh)["auc"]
    assert versus_fresh
    return {
        "trained_on": str(day - timedelta(days=1)),
        "model": model.id if model else release.best_model,
        "auc_minus_fresh": versus_fresh.value,
        "is_worse_than_item_ctr": any(
            gain.value < -gain.margin for name in ("auc", "page_auc") if (gain := gains[name])
        ),
    }
