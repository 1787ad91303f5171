"""The default job on real logs: each of the last three days, as served by the previous night's release.

RankLens is by Metarank, and KuaiRand-Pure by Gao et al.; both are CC BY-SA 4.0, and neither is in this repository.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.shops import RESULTS, day_holdout
from coclick.checks.calendar import calendar
from coclick.pipeline import steps
from coclick.pipeline.plan import Plan
from coclick.release.manifest import live_release, model_folder
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.lake import Lake
from coclick.training.evaluation.metrics import Measured, Outcomes, Scores, difference, measure, summaries
from coclick.training.model import Model

DATA = Path(os.environ.get("PUBLIC_DATA", Path(__file__).parents[2] / "shared/data"))
KUAIRAND = """
timezone = "Asia/Shanghai"
logs.path = '{data}/kuairand'
logs.start = 2022-04-25
logs.page_views.files = "log_standard*"
logs.page_views.columns = {{ item_id = "video_id", event_time = "time_ms", request_id = "", position = "" }}
logs.clicks.files = "log_standard*"
logs.clicks.columns = {{ item_id = "video_id", event_time = "time_ms", clicked = "is_click" }}
logs.items = {{ files = "video_features*", columns = {{ item_id = "video_id" }}, categorical = ["tag"] }}
logs.users.files = "user_features*"
"""
SETTINGS = {"RankLens": "logs.path = '{data}/ranklens/logs'", "KuaiRand": KUAIRAND}
SERVED_DAYS = 3


def run() -> dict[str, Any]:
    if not DATA.is_dir():
        return {"skipped": f"there is no {DATA}; set PUBLIC_DATA"}
    return {name: _evaluate(text.format(data=DATA.resolve())) for name, text in SETTINGS.items()}


def _evaluate(text: str) -> dict[str, Any]:
    outcomes, served, item_ctr, default_models = [], [], [], []
    with tempfile.TemporaryDirectory(dir=RESULTS) as home:
        Path(home, SETTINGS_FILE).write_text(text)
        settings = Settings.load(home)
        steps.ingest(settings, [])
        for day in [entry.day for entry in calendar(Lake(settings))][-SERVED_DAYS - 1 :]:
            Plan(settings, [day], "features").run()
            if release := live_release(settings):
                holdout, model = day_holdout(settings, day), release.models.get(release.best_model)
                outcomes.append(holdout.outcomes)
                item_ctr.append(holdout.item_ctr())
                served.append(holdout.scores(Model.load(model_folder(settings, model.id))) if model else item_ctr[-1])
                default_models.append(release.best_model)
            if len(default_models) < SERVED_DAYS:
                Plan(settings, [day]).run()
    model_metrics, baseline = _pooled(outcomes, served), _pooled(outcomes, item_ctr)
    measured = {"served": model_metrics, "item CTR": baseline, "gain": difference(model_metrics, baseline)}
    return {"answering": default_models, **{name: summaries(metrics) for name, metrics in measured.items()}}


def _pooled(days: list[Outcomes], scores: list[Scores]) -> Measured:
    """Pages and users are renumbered each day, so intervals use the user-day as the unit."""
    columns = {name: [getattr(day, name) for day in days] for name in vars(days[0])}
    for name in ("pages", "users"):
        starts = np.cumsum([0, *(numbers.max() + 1 for numbers in columns[name])])
        columns[name] = [numbers + start for numbers, start in zip(columns[name], starts, strict=False)]
    return measure(Outcomes(*map(np.concatenate, columns.values())), Scores(*np.concatenate(scores, axis=1)))
