"""`python -m benchmarks.serving.cases STORE ITEMS` runs one case; run() runs all four."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from feast import FeatureStore

from benchmarks.serving import load, stock
from benchmarks.serving.features import random_home, random_requests
from benchmarks.serving.models import release_with_models
from benchmarks.shops import RESULTS
from coclick import Client
from coclick.settings import Settings
from tests.support.redis_server import redis_server

REQUESTS, TURNS = 500, 10


def run() -> dict[str, Any]:
    return {
        f"{store}, {items:,} items": case(store, items) for store in ("redis", "sqlite") for items in (10**5, 10**6)
    }


def case(store: str, items: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder, ExitStack() as stack:
        if store == "redis":
            os.environ["COCLICK_ONLINE_STORE"] = stack.enter_context(redis_server(folder))
            stack.callback(os.environ.pop, "COCLICK_ONLINE_STORE")
        settings = random_home(Path(folder, "home"), items)
        stock.write_sources(settings)
        publishing: dict[str, Any] = {side: publish(side, settings) for side in ("coclick", "stock")}
        publishing["ratio"] = round(publishing["stock"]["seconds"] / publishing["coclick"]["seconds"], 1)
        release_with_models(settings)
        requests = random_requests(items)
        return {"publishing": publishing, **_in_python(settings, requests), "http": load.compare(settings, requests)}


def publish(side: str, settings: Settings) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.serving.publishing", side, settings.home])
    return json.loads(output.splitlines()[-1])


def _in_python(settings: Settings, requests: list[load.Request]) -> dict[str, Any]:
    feast, client = FeatureStore(str(stock.repository(settings))), Client(settings.home, patient=True)
    started = time.perf_counter()
    client.refresh()
    loading = time.perf_counter() - started
    sides: dict[str, Callable[..., Any]] = {
        "stock": partial(stock.lookup, lambda *arguments: feast.get_online_features(*arguments).to_dict()),
        "lookup": client.lookup,
        "lookup, not warmed": Client(settings.home).lookup,
    }
    first = {side: call(*requests[-1]) for side, call in sides.items()}
    assert first["stock"] == first["lookup"].neighbors
    times: dict[str, list[float]] = {side: [] for side in sides}
    # The sides take turns, and no side gets a request that another has just brought into the caches.
    pending = iter(requests)
    for side in list(sides) * TURNS:
        for _ in range(REQUESTS // TURNS):
            request, started = next(pending), time.perf_counter()
            sides[side](*request)
            times[side].append(1000 * (time.perf_counter() - started))
    client.flush()
    ms = {side: np.percentile(latencies, [50, 99]) for side, latencies in times.items()}
    measured = {
        side: {"ms": ms[side].round(2).tolist(), "ratio": (ms["stock"] / ms[side]).round(1).tolist()} for side in ms
    }
    return {"loading_seconds": round(loading, 1), "median and p99": measured}


if __name__ == "__main__":
    print(json.dumps(case(sys.argv[1], int(sys.argv[2]))))
