"""Everything that users call, on a tiny home and on two whose logs are unlike those of the other benchmarks."""

import compileall
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import coclick
from benchmarks.shops import RESULTS
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.settings import SETTINGS_FILE, Settings
from tests.support.homes import PROGRAMS, Home
from tests.support.http_server import serving

DAY = date(2026, 3, 31)
UUID = "7f3a9c2e-5b1d-4e8a-9c6f-0d2b4a6e8f10-"
# Each shop, and its id prefix. The one with long ids logs no candidates.
HOMES = {
    "tiny": (Shop(items=200, users=150, pages_per_day=600, days=3), ""),
    "pages of 3, long ids, new users": (
        Shop(items=50_000, users=10**6, pages_per_day=10**5, page_items=3, days=3),
        UUID,
    ),
    "pages of 100": (Shop(items=50_000, users=2000, pages_per_day=4000, page_items=100, candidates=200, days=3), ""),
}
MODELS = ("gin", "dcin", "lightgbm")
TASKS = {
    "ingest": f"ingest(settings, [{DAY!r}])",
    "check logs": f"check(settings, [{DAY!r}])",
    **{stage: f"build(settings, [{stage!r}])" for stage in ("behaviour", "graph", "features")},
    "check features": "check_features(settings)",
    "publish": "publish(settings)",
    "samples": "build(settings, ['samples'])",
    "audit": "audit(settings)",
    "tidy": "tidy(settings)",
    "evaluate": "evaluate(settings)",
    **{f"{step} {name}": f"{step}(settings, {name!r})" for name in MODELS for step in ("train", "validate")},
    "promote": "promote(settings)",
}
SETTINGS = f"""
training = {{ models = {list(MODELS)}, days = 1, epochs = 1 }}
gate = {{ margin = 1, ranking_margin = 1, calibration = 1 }}
"""
TASK = "import datetime; from coclick.pipeline import steps; settings = steps.Settings.load(); steps."


def run() -> dict[str, Any]:
    for folder in Path(coclick.__file__).parent.glob("*/"):
        compileall.compile_dir(folder, quiet=1)  # as pip does when it installs
    results = {}
    for name, (shop, prefix) in HOMES.items():
        with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
            home, user, items = _home(Path(folder), shop, prefix), f"{prefix}u1", [f"{prefix}i{n}" for n in range(60)]
            results[name] = {
                "tasks, s": {task: _process(home, sys.executable, "-c", TASK + call) for task, call in TASKS.items()},
                "calls, ms": _calls(home, user, items),
                "commands, s": _commands(home, user, items),
            }
    return results


def _home(folder: Path, shop: Shop, prefix: str) -> Path:
    """Every day except the last is published."""
    shop.write(folder / "logs", DAY)
    if prefix:
        for path in folder.glob("logs/*/*"):
            if path.parent.name == "candidates":
                path.unlink()
            else:
                path.write_text(re.sub(r'"(?=[iur]\d)', f'"{prefix}', path.read_text()))
    (folder / SETTINGS_FILE).write_text(SETTINGS)
    hidden_files = {path: path.rename(path.with_suffix(".tmp")) for path in folder.glob(f"logs/*/{DAY}.*")}
    Plan(Settings.load(folder), [DAY - timedelta(days=1)], until="publish").run()
    for path, hidden in hidden_files.items():
        hidden.rename(path)
    return folder


def _calls(home: Path, user: str, items: list[str]) -> dict[str, float]:
    client, request = coclick.Client(home), {"user": user, "items": items}
    event = {"user_id": user, "item_id": items[0], "page": items}
    with serving(Home(home)) as http:

        def post(path: str, body: dict[str, Any]) -> None:
            http.post(path, json=body).raise_for_status()

        calls = {
            "lookup": partial(client.lookup, user, items),
            **{f"rank {name}": partial(client.rank, user, items, model=name) for name in MODELS},
            "similar": partial(client.similar, items[0]),
            "recommend": partial(client.recommend, user),
            "click": partial(client.click, user, items[0], items),
            "/v1/features": partial(post, "/v1/features", request),
            "/v1/rank": partial(post, "/v1/rank", request | {"model": "dcin"}),
            "/v1/recommend": partial(post, "/v1/recommend", {"user": user}),
            "/v1/events": partial(post, "/v1/events", {"events": [event]}),
        }
        return {name: round(1000 * _median(call, 101), 2) for name, call in calls.items()}


def _commands(home: Path, user: str, items: list[str]) -> dict[str, float]:
    command, request = partial(_process, home, PROGRAMS / "coclick"), ["--user", user, "--items", ",".join(items)]
    return {
        "import duckdb, sqlalchemy": _process(home, sys.executable, "-c", "import duckdb, sqlalchemy", times=5),
        **{name: command(name, times=5) for name in ("--help", "status", "run")},
        "run --dry-run": command("run", "--dry-run"),
        "sql": command("sql", "SELECT count(*) FROM samples"),
        **{name: command(name, *request) for name in ("lookup", "rank")},
        "recommend": command("recommend", "--user", user),
        "importance": command("importance", "--model", "gin"),
        "init": command("init", "again", "--logs", "logs"),
        **{name: command(name) for name in ("report", "releases", "rollback")},
        "forget": command("forget", user),
    }


def _process(home: Path, *command: Any, times: int = 1) -> float:
    return round(_median(partial(subprocess.run, command, cwd=home, check=True, stdout=subprocess.DEVNULL), times), 2)


def _median(call: Callable[[], Any], times: int) -> float:
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)
