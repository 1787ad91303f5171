"""Timing several homes' rankings side by side, each in its own process and with its own version of Coclick."""

import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from subprocess import PIPE
from typing import Any

from benchmarks.serving import load

MODELS, TURNS, REQUESTS = ("gin", "dcin"), 20, 50
# It uses only the documented client. Each line that it reads is one turn.
TIME = """
import json, sys, time
from coclick import Client
client = Client(sys.argv[1], patient=True)
client.refresh()
for model, requests, fields in map(json.loads, sys.stdin):
    times, scores = [], []
    for user, items in requests:
        started = time.perf_counter()
        response = client.rank(user, items, "red shoes", model=model, **fields) if model else client.lookup(user, items)
        times.append(1000 * (time.perf_counter() - started))
        scores += getattr(response, "scores", [])
    print(json.dumps([times, scores]), flush=True)"""


@dataclass(frozen=True)
class Side:
    home: Path
    source: Path
    variables: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # sent with each ranking

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": str(self.source), "OMP_NUM_THREADS": "1", **self.variables}

    def python(self, script: str, pipe: int | None = None) -> Any:
        command = [sys.executable, "-c", script, str(self.home)]
        return subprocess.Popen(command, cwd=self.home.parent, env=self.environment, stdin=pipe, stdout=pipe, text=True)


def take_turns(sides: dict[str, Side], requests: list[load.Request]) -> tuple[dict[Any, float], dict[Any, list[float]]]:
    """The median milliseconds and all the scores, by side and model. A lookup's model is None.

    The turns are short and on the same requests, and no process sees a request twice.
    """
    times, scores, pending = defaultdict(list), defaultdict(list), iter(requests)
    with ExitStack() as stack:
        workers = {name: stack.enter_context(side.python(TIME, PIPE)) for name, side in sides.items()}
        for model in [*MODELS, None] * TURNS:
            turn = list(islice(pending, REQUESTS))
            for name, worker in workers.items():
                print(json.dumps([model, turn, sides[name].fields]), file=worker.stdin, flush=True)
                turn_times, turn_scores = json.loads(worker.stdout.readline())
                times[name, model] += turn_times
                scores[name, model] += turn_scores
    return {key: statistics.median(values) for key, values in times.items()}, scores
