"""Steady requests to `coclick serve` while Redis's primary is killed, under Sentinel and in a cluster."""

import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.shops import RESULTS
from tests.online.test_failover import HISTORIES, RELEASE, USERS, port_of
from tests.support.homes import Home
from tests.support.http_server import serving
from tests.support.redis_groups import ClusterGroup, Group, SentinelGroup
from tests.support.waiting import wait_until

THREADS, PAUSE_SECONDS, AFTER_SECONDS = 4, 0.02, 5


def run() -> dict[str, Any]:
    return {
        f"{kind.__name__}, {name}": _measure(kind, how)
        for kind in (SentinelGroup, ClusterGroup)
        for name, how in {"killed": signal.SIGKILL, "silent": signal.SIGSTOP}.items()
    }


def _measure(kind: type[Group], how: int) -> dict[str, Any]:
    answers: list[tuple[float, bool | None]] = []  # when each was sent, and whether it was right
    stop: list[bool] = []
    with tempfile.TemporaryDirectory(dir=RESULTS) as name, kind(Path(name)) as group:
        home = Home(Path(name, "home")).configure(online_store=group.start().url)
        home.write_day(1, len(USERS))
        home.run("publish").write_day(2, len(USERS), "CDE")
        with serving(home.run()) as http, ThreadPoolExecutor(THREADS) as threads:

            def ask(users: list[str]) -> None:
                while not stop:
                    for user in users:
                        sent, response = time.monotonic(), http.post("/v1/features", json={"user": user})
                        body = response.json()
                        assert response.status_code in (200, 503), body
                        is_right = body["history"] == HISTORIES[body["release"]["day"]] if response.is_success else None
                        answers.append((sent, is_right))
                        time.sleep(PAUSE_SECONDS)

            askers = [threads.submit(ask, USERS[first::THREADS]) for first in range(THREADS)]
            try:
                victim = port_of(home.run("publish"), RELEASE)
                killed = time.monotonic()
                group.kill(victim, how)
                wait_until(group.has_recovered, 30, pause=0.02)
                recovered = time.monotonic()
                time.sleep(AFTER_SECONDS)
            finally:
                stop.append(True)
            for asker in askers:
                asker.result()
    errors = [sent for sent, is_right in answers if is_right is None]
    return {
        "requests": len(answers),
        "wrong": sum(is_right is False for _, is_right in answers),
        "errors": len(errors),
        "failover_seconds": round(recovered - killed, 2),
        "last_error_seconds": round(max(errors) - killed, 2),
    }
