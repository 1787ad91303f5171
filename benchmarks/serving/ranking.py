"""Ranking 60 items, against commit afc137a. That commit builds both sides' homes, so they have the same weights."""

import json
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.serving import load
from benchmarks.serving.features import random_requests
from benchmarks.serving.turns import MODELS, Side, take_turns
from benchmarks.shops import RESULTS, checkout
from tests.support.redis_server import redis_server

ITEMS, HTTP_TURNS = 100_000, 5
BUILD = f"""
import subprocess, sys, torch
from pathlib import Path
from benchmarks.serving.features import drawn_home
from benchmarks.serving.models import release_with_models
settings = drawn_home(Path(sys.argv[1]), {ITEMS})
subprocess.run([sys.executable, "-m", "benchmarks.serving.publishing", "coclick", settings.home], check=True)
torch.manual_seed(0)
release_with_models(settings)"""
EXPORT = """
import sys
from coclick.pipeline import steps
from coclick.settings import Settings
steps.promote(Settings.load(sys.argv[1]))"""


def run() -> dict[str, Any]:
    return {store: case(store) for store in ("sqlite", "redis")}


def case(store: str) -> dict[str, Any]:
    sources = {"afc137a": checkout("afc137a"), "now": RESULTS.parents[1]}
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder, ExitStack() as stack:
        url, sides = store == "redis" and stack.enter_context(redis_server(folder)), {}
        for number, (name, source) in enumerate(sources.items()):
            variables = {"COCLICK_ONLINE_STORE": f"{url[:-1]}{number}"} if url else {}
            sides[name] = side = Side(Path(folder, name), source, variables)
            replace(side, source=sources["afc137a"]).python(BUILD).wait()
        sides["now"].python(EXPORT).wait()
        return compare(sides)


def compare(sides: dict[str, Side]) -> dict[str, Any]:
    requests = random_requests(ITEMS)
    ms, scores = take_turns(sides, requests)
    rates = _http_rates(sides, requests)
    return {"lookup_ms": {side: round(ms[side, None], 3) for side in sides}} | {
        model: {
            "ms": {side: round(ms[side, model], 3) for side in sides},
            "times_faster": round(ms["afc137a", model] / ms["now", model], 2),
            "times_a_lookup": round(ms["now", model] / ms["now", None], 2),
            "http_per_second": {side: round(rates[side, model]) for side in sides},
            "http_ratio": round(rates["now", model] / rates["afc137a", model], 2),
            "largest_score_difference": np.abs(np.subtract(scores["now", model], scores["afc137a", model])).max(),
        }
        for model in MODELS
    }


def _http_rates(sides: dict[str, Side], requests: list[load.Request]) -> dict[Any, float]:
    """Each server has one worker, which leaves a core to the load."""
    rates = defaultdict(list)
    with ExitStack() as stack:
        servers = {
            name: load.server(["coclick", "serve", "--home", side.home], 1, side.environment)
            for name, side in sides.items()
        }
        ports = {name: stack.enter_context(server)[0] for name, server in servers.items()}
        for turn, model in enumerate(MODELS * HTTP_TURNS):
            bodies = (
                {"user": user, "items": items, "query": "red shoes", "model": model}
                for user, items in requests[turn::5]
            )
            posts = [[("/v1/rank", json.dumps(body).encode())] for body in bodies]
            for name, port in ports.items():
                rates[name, model].append(load.rate(port, posts, seconds=1))
    return {key: statistics.median(values) for key, values in rates.items()}
