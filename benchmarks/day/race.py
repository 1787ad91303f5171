"""Each side starts from yesterday's tables and models, reads the day's log files, and is timed as a process."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.day.usual import tables
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.release.manifest import model_folder
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.lake import Lake
from coclick.storage.records import TrainingRun
from coclick.training.model_card import ModelCard

SHOP = Shop(items=100_000, users=50_000, pages_per_day=40_000, candidates=60, days=30)
DAY = date(2026, 3, 31)
YESTERDAY = DAY - timedelta(days=1)
SETTINGS = {"DIN": 'training.models = ["din"]', "default": ""}


def run(shop: Shop = SHOP) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        prepare_homes(shop, Path(scratch))
        return {"shop": vars(shop), "set_up_seconds": round(time.perf_counter() - started), **race(Path(scratch))}


def prepare_homes(shop: Shop, root: Path) -> None:
    """Both sides' first models train on yesterday only, and only the last two days log their candidates."""
    coclick, usual = root / "coclick", root / "usual"
    shop.write(root / "logs", DAY)
    for path in sorted(root.glob("logs/candidates/*"))[:-2]:
        path.unlink()
    for home in (coclick, usual):
        shutil.copytree(root / "logs", home / "logs", copy_function=os.link, ignore=shutil.ignore_patterns(f"{DAY}.*"))
    (coclick / SETTINGS_FILE).touch()
    Plan(Settings.load(coclick), until="publish").run()
    # Each has only its own models live, since the gate would keep a live GIN in place of a DIN.
    for name, models in SETTINGS.items():
        home = shutil.copytree(coclick, root / f"{name} yesterday", symlinks=True)
        (home / SETTINGS_FILE).write_text(f"{models}\ntraining.days = 1\ntraining.epochs = 1")
        Plan(Settings.load(home)).run()
    prepare_usual_home(shop, root / "DIN yesterday", usual)


def prepare_usual_home(shop: Shop, coclick: Path, usual: Path) -> None:
    for day in (DAY - timedelta(days=back) for back in range(shop.days - 1, 1, -1)):
        tables.store_day(usual, day, tables.read_logs(usual, day))
    for table in ("neighbors", "item_features", "user_features"):
        tables.build(usual, YESTERDAY - timedelta(days=1), table)
    _usual_day(usual, YESTERDAY, f"{YESTERDAY}T00:00Z", _training_results(coclick, YESTERDAY)["din"])


def race(root: Path) -> dict[str, Any]:
    sides = {name: coclick_day(root, name) for name in SETTINGS}
    before = _training_results(root / "DIN yesterday", YESTERDAY)["din"]
    din = _training_results(root / "DIN", DAY)["din"]
    usual = _usual_day(_copy_with_todays_logs(root, "usual", "usual day"), DAY, before["holdout"]["start"], din)
    if (usual["rows"], usual["holdout_rows"]) != (din["rows"], din["holdout"]["rows"]):
        raise RuntimeError(f"The sides did not train on and score the same rows: {usual} against {din}")
    if _graph([root / "usual day" / "item_features" / f"{DAY}.parquet"]) != _coclick_graph(root / "DIN"):
        raise RuntimeError("The sides did not build the same graph.")
    for side in sides.values():
        side["times_faster"] = round(usual["seconds"] / side["seconds"], 2)
    return {"usual": usual, **sides}


def coclick_day(root: Path, name: str) -> dict[str, Any]:
    home = _copy_with_todays_logs(root, f"{name} yesterday", name)
    (home / SETTINGS_FILE).write_text(SETTINGS[name])
    times, process = _timed([Path(sys.executable).with_name("coclick"), "run", "--home", home])
    stages = {stage: float(took) for stage, took in re.findall(r"^(\w[\w ]*?) +([\d.]+) s ", process.stderr, re.M)}
    return {**times, "stages": stages, "models": _training_results(home, DAY)}


def _usual_day(home: Path, day: date, train_start: str, din: dict[str, Any]) -> dict[str, Any]:
    periods = [train_start, din["holdout"]["start"], din["holdout"]["end"]]
    times, process = _timed([sys.executable, "-m", "benchmarks.day.usual", home, str(day), *periods])
    return {**times, **json.loads(process.stdout.splitlines()[-1])}


def _copy_with_todays_logs(root: Path, source: str, name: str) -> Path:
    shutil.rmtree(root / name, ignore_errors=True)
    shutil.copytree(root / source, root / name, symlinks=True, ignore=shutil.ignore_patterns("logs"))
    shutil.copytree(root / "logs", root / name / "logs", copy_function=os.link)
    os.sync()
    return root / name


def _timed(command: list[str | Path]) -> tuple[dict[str, float], subprocess.CompletedProcess[str]]:
    before = os.times()
    # Importing Coclick set GOMP_SPINCOUNT in this process; the baseline should get PyTorch's default.
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    _, _, user, system, elapsed = (now - then for now, then in zip(os.times(), before, strict=True))
    return {"seconds": round(elapsed, 1), "cpu_seconds": round(user + system, 1)}, process


def _training_results(home: Path, day: date) -> dict[str, dict[str, Any]]:
    settings, models = Settings.load(home), {}
    for trained in Lake(settings).ledger.all(TrainingRun, TrainingRun.day == day):
        card = ModelCard.load(model_folder(settings, trained.id))
        models[trained.model] = {
            "state": trained.state,
            "rows": card.rows,
            "epochs": len(card.validation_losses) - 1,
            "holdout": trained.metrics["holdout"],
            **{metric: round(trained.measured("new", metric), 4) for metric in ("auc", "log_loss")},
        }
    return models


def _coclick_graph(home: Path) -> dict[str, list[str]]:
    lake = Lake(Settings.load(home))
    return _graph(lake.paths(lake.select("item_features", [DAY])))


def _graph(paths: list[Path]) -> dict[str, list[str]]:
    items = pq.read_table(paths, columns=["item_id", "neighbors"], partitioning=None).to_pydict()
    return dict(zip(items["item_id"], items["neighbors"], strict=True))
