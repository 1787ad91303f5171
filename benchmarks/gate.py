"""How often the gate is wrong: on shops where only the position matters, and on shops with a real signal."""

import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.shops import RESULTS
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.retraining.runs import training_runs
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.lake import Lake
from coclick.storage.records import SUMMARY_METRICS, TrainingRun

SHOPS = 20
# The shop ranks some items first, which raises their CTRs even if they are no better.
SHOP = Shop(items=400, users=300, pages_per_day=1200, days=4, night_logit_shift=-0.3)
# At this learning rate the ReLUs die, so the network gives constant scores.
CONSTANT = "training = {models = ['dnn'], learning_rate = 0.5}"


def run() -> dict[str, Any]:
    no_signal = [
        run for seed in range(SHOPS) for run in _train(replace(SHOP, seed=seed, signal=0, logit_shift=2), [""])
    ]
    signal = [run for seed in range(SHOPS) for run in _train(replace(SHOP, seed=seed), [CONSTANT, ""])]
    constant, good = ([run for run in signal if (run.model == "dnn") == flag] for flag in (True, False))
    return {
        "position alone": _summary(no_signal),
        "real signal": _summary(good),
        "real signal, constant models": _summary([run for run in constant if _is_constant(run)]),
    }


def _train(shop: Shop, configurations: list[str]) -> list[TrainingRun]:
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        shop.write(Path(name, "logs"), date(2026, 3, 31))
        for text in configurations:
            Path(name, SETTINGS_FILE).write_text(text)
            Plan(Settings.load(name)).run()
        return training_runs(Lake(Settings.load(name)))


def _is_constant(run: TrainingRun) -> bool:
    return abs((run.measured("new", "auc") or 0.5) - 0.5) < 0.03


def _summary(runs: list[TrainingRun]) -> dict[str, Any]:
    gains = [run.metrics["slices"]["all"]["new - baseline"] for run in runs if "slices" in run.metrics]
    return {
        "models": len(runs),
        "promoted": sum(run.state in ("promoted", "retired") for run in runs),
        "better than item CTR beyond the interval": {
            name: sum(gain[name]["high"] < 0 if name == "log_loss" else gain[name]["low"] > 0 for gain in gains)
            for name in SUMMARY_METRICS
        },
        "reasons of the rejected": [run.reasons for run in runs if run.state == "rejected"][:3],
    }
