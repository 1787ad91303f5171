"""What ten counters, two SQL features and five fields add to a night and to a ranking, on a simulated shop."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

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
# It uses only the documented client, so that it runs under an earlier Coclick too.
RANK = """
import json, statistics, sys, time
from coclick import Client
client, fields, times = Client("."), json.loads(sys.argv[1]), {"gin": [], "dcin": []}
for number in range(1500):
    items = [f"i{(number * 37 + step * 101) % 10_000}" for step in range(int(sys.argv[2]))]
    for model, seconds in times.items():
        started = time.perf_counter()
        client.rank(f"u{number}", items, "new shoes", model=model, **fields)
        seconds.append(time.perf_counter() - started)
print(json.dumps({model: 1000 * statistics.median(seconds) for model, seconds in times.items()}))"""
SENT = {
    "request": {"device": "ios", "page_type": "2", "basket": 30},
    "item_fields": {name: [step / ITEMS for step in range(ITEMS)] for name in ("prerank_score", "distance")},
}


def run() -> dict[str, Any]:
    """The sides read the same files, and take turns each night. Each night and each ranker is a new process."""
    sources = {"afc137a": checkout("afc137a"), "nothing declared": RESULTS.parents[1], "declared": RESULTS.parents[1]}
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        folder = Path(name)
        days = _write_logs(folder / "logs")
        for side in sources:
            _make_home(folder / side, is_declared=side == "declared")

        def python(side: str, *arguments: str, **variables: str) -> str:
            environment = os.environ | {"PYTHONPATH": str(sources[side]), **variables}
            return subprocess.check_output([sys.executable, *arguments], cwd=folder / side, env=environment, text=True)

        nights: dict[str, list[float]] = {side: [] for side in sources}
        for day in days[-NIGHTS - 1 :]:
            for path in [path for path in folder.glob("logs/*/*") if path.stem <= day or not path.stem[0].isdigit()]:
                (target := folder / "delivered" / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
            for side, seconds in nights.items():
                started = time.perf_counter()
                python(side, "-m", "coclick", "run")
                seconds.append(round(time.perf_counter() - started, 1))
        rankings: dict[str, list[dict[str, float]]] = {side: [] for side in sources}
        for side in [*sources] * 3:
            fields = json.dumps(SENT if side == "declared" else {})
            rankings[side].append(json.loads(python(side, "-c", RANK, fields, str(ITEMS), OMP_NUM_THREADS="1")))
    return {
        side: {
            "first_run_seconds": nights[side][0],
            "night_seconds": nights[side][1:],
            "rank_ms": {model: round(statistics.median(run[model] for run in runs), 2) for model in runs[0]},
        }
        for side, runs in rankings.items()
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
