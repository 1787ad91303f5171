"""What ten counters, two SQL features and five fields add to a night and to a ranking, on a simulated shop."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.serving.turns import MODELS, Side, take_turns
from benchmarks.shops import RESULTS, checkout
from coclick.onboarding.simulation import Shop

SHOP, NIGHTS, ITEMS = Shop(items=10_000, users=6000, pages_per_day=20_000, days=6), 3, 60
FIELDS = """
    ['ios', 'android', 'web'][1 + (hash(request_id) % 3)::INTEGER] AS device, hash(request_id, 1) % 5 AS page_type,
    hash(request_id, 2) % 200 AS basket, hash(request_id, item_id) % 1000 / 1000 AS prerank_score,
    hash(user_id, item_id) % 500 / 10 AS distance"""
COUNTERS = {
    "by_user": ["user_id"],
    "by_item": ["item_id"],
    "by_brand": ["item.brand"],
    "by_query": ["query"],
    "user_by_brand": ["user_id", "item.brand"],
    "user_by_style": ["user_id", "item.style"],
    "user_by_category": ["user_id", "item.category"],
    "user_by_device": ["user_id", "request.device"],
    "item_by_device": ["item_id", "request.device"],
    "query_by_brand": ["query", "item.brand"],
}
DECLARATIONS = """
logs.page_views.request = { categorical = ["device", "page_type"], numeric = ["basket"] }
logs.page_views.item.numeric = ["prerank_score", "distance"]
""" + "".join(f"features.counters.{name}.by = {by}\n" for name, by in COUNTERS.items())
QUERIES = {
    "prices": "SELECT user_id, avg(numbers['price']) AS mean_price FROM clicks JOIN items USING (item_id) GROUP BY ALL",
    "reach": "SELECT item_id, count(DISTINCT user_id) AS clickers FROM clicks WHERE day > $day - 7 GROUP BY ALL",
}
SENT = {
    "request": {"device": "ios", "page_type": "2", "basket": 30},
    "item_fields": {name: [step / ITEMS for step in range(ITEMS)] for name in ("prerank_score", "distance")},
}


def run() -> dict[str, Any]:
    """The sides read the same files, and take turns each night. Each night is a new process."""
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        folder, now = Path(name), RESULTS.parents[1]
        sides = {
            "afc137a": Side(folder / "earlier", checkout("afc137a")),
            "nothing declared": Side(folder / "plain", now),
            "declared": Side(folder / "declared", now, fields=SENT),
        }
        days = _write_logs(folder / "logs")
        for side in sides.values():
            _make_home(side.home, is_declared=bool(side.fields))
        nights: dict[str, list[float]] = {name: [] for name in sides}
        for day in days[-NIGHTS - 1 :]:
            for path in [path for path in folder.glob("logs/*/*") if path.stem <= day or not path.stem[0].isdigit()]:
                (target := folder / "delivered" / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
            for name, side in sides.items():
                started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(side.source)}
                subprocess.run([sys.executable, "-m", "coclick", "run"], cwd=side.home, env=environment, check=True)
                nights[name].append(round(time.perf_counter() - started, 1))
        requests = [
            (f"u{user}", [f"i{(user * 37 + step * 101) % SHOP.items}" for step in range(ITEMS)])
            for user in range(SHOP.users)
        ]
        ms, _ = take_turns(sides, requests)
    return {
        name: {
            "first_run_seconds": seconds[0],
            "night_seconds": seconds[1:],
            "rank_ms": {model: round(ms[name, model], 2) for model in MODELS},
        }
        for name, seconds in nights.items()
    }


def _write_logs(logs: Path) -> list[str]:
    SHOP.write(logs, date(2026, 3, 31))
    paths = sorted(logs.glob("page_views/*"))
    for path in paths:
        duckdb.read_csv(str(path), all_varchar=True).project(f"*, {FIELDS}").write_csv(str(path), use_tmp_file=True)
    return [path.stem for path in paths]


def _make_home(home: Path, is_declared: bool) -> None:
    (home / "features").mkdir(parents=True)
    (home / "coclick.toml").write_text('logs.path = "../delivered"\n' + DECLARATIONS * is_declared)
    for name, query in QUERIES.items() if is_declared else ():
        (home / "features" / f"{name}.sql").write_text(query)
