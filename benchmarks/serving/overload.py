"""One worker on Redis, overloaded while another process probes it."""

import asyncio
import http.client
import itertools
import json
import multiprocessing
import os
import re
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import redis
import uvloop

from benchmarks.measuring import megabytes, peak_megabytes
from benchmarks.serving.cases import publish
from benchmarks.serving.features import random_home, random_requests
from benchmarks.serving.load import server
from benchmarks.serving.models import release_with_models
from benchmarks.shops import RESULTS
from coclick.serving.events import MAX_ITEMS
from tests.support.redis_server import redis_server

ITEMS, SECONDS, PROBES = 100_000, 15, ("/healthz", "/readyz", "/metrics")


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder, ExitStack() as stack:
        url = os.environ["COCLICK_ONLINE_STORE"] = stack.enter_context(redis_server(folder))
        stack.callback(os.environ.pop, "COCLICK_ONLINE_STORE")
        settings = random_home(Path(folder, "home"), ITEMS)
        publish("coclick", settings)
        release_with_models(settings)
        port, pid = stack.enter_context(server(["coclick", "serve", "--home", settings.home], workers=1))
        return _cases(Load(port), pid, redis.Redis.from_url(url))


def _cases(load: Load, pid: int, store: redis.Redis) -> dict[str, Any]:
    typical = [_post("rank", user, items) for user, items in random_requests(ITEMS)[:500]]
    largest_items = [f"item-{item:07}" for item in range(0, ITEMS, ITEMS // MAX_ITEMS)]
    largest = [_post(path, "user-0000001", largest_items) for path in ("features", "rank")]
    capacity, idle = load.capacity(typical), megabytes("VmRSS", pid)

    def paused(rate: float) -> dict[str, Any]:
        store.client_pause(SECONDS * 1000)
        return load.offer(typical, rate, SECONDS)

    def half_sent() -> dict[str, Any]:
        with ExitStack() as stack:
            for _ in range(300):
                stack.enter_context(socket.create_connection(("127.0.0.1", load.port))).sendall(typical[0][:-20])
            return load.offer(typical, 50, SECONDS)

    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "the largest requests, one at a time": lambda: load.offer(largest, 0.2, 10),
        "five times its capacity": lambda: load.offer(typical, 5 * capacity, SECONDS),
        "Redis paused, 50 requests a second": lambda: paused(50),
        "Redis paused, five times its capacity": lambda: paused(5 * capacity),
        "40 of the largest requests at once": lambda: load.offer(largest, 4000, 0.01),
        "300 requests half sent, 50 a second whole": half_sent,
    }
    results: dict[str, Any] = {"capacity": round(capacity), "idle_mb": idle}
    for name, case in cases.items():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak memory
        with _probed(load.port) as probes:
            result = case()
        ended = time.perf_counter()
        while load.offer(typical, 1000, 0.005)["statuses"].keys() != {200}:
            time.sleep(0.02)
        recovered = {"recovery_seconds": round(time.perf_counter() - ended, 2), "peak_mb": peak_megabytes(pid)}
        results[name] = result | probes | recovered
    return results


class Load:
    """Open-loop load: requests are sent on schedule, without waiting for earlier responses."""

    def __init__(self, port: int) -> None:
        self.port = port

    def capacity(self, requests: list[bytes]) -> float:
        async def keep_busy() -> int:
            idle, pending, end = [], itertools.cycle(requests), time.perf_counter() + SECONDS

            async def one_client() -> int:
                completed = 0
                while time.perf_counter() < end:
                    completed += (await self._send(idle, next(pending)))[0] == 200
                return completed

            return sum(await asyncio.gather(*(one_client() for _ in range(4))))

        return uvloop.run(keep_busy()) / SECONDS

    def offer(self, requests: list[bytes], rate: float, seconds: float) -> dict[str, Any]:
        async def send_all() -> list[tuple[int, float]]:
            idle, tasks, started = [], [], time.perf_counter()
            for number, request in zip(range(round(rate * seconds)), itertools.cycle(requests)):
                await asyncio.sleep(started + number / rate - time.perf_counter())
                tasks.append(asyncio.create_task(self._send(idle, request)))
            return await asyncio.gather(*tasks)

        responses = uvloop.run(send_all())
        statuses = Counter(status for status, _ in responses)
        latencies = {status: _quantiles([took for code, took in responses if code == status]) for status in statuses}
        return {"statuses": statuses, "ms: median, p99, most": latencies}

    async def _send(self, idle: list[Any], request: bytes) -> tuple[int, float]:
        started = time.perf_counter()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        idle.append((reader, writer))
        return int(head[9:12]), time.perf_counter() - started


def _post(path: str, user: str, items: list[str]) -> bytes:
    body = json.dumps({"user": user, "items": items})
    head = f"POST /v1/{path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


@contextmanager
def _probed(port: int) -> Iterator[dict[str, Any]]:
    result: dict[str, Any] = {}
    parent, child = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=_probe, args=[port, child], daemon=True).start()
    yield result
    parent.send("stop")
    result["probes' ms: median, p99, most"] = _quantiles(parent.recv())


def _probe(port: int, pipe: Any) -> None:
    """Each probe uses a new connection, as Kubernetes and Prometheus do."""
    times = []
    for path in itertools.cycle(PROBES):
        started, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        connection.getresponse().read()
        times.append(time.perf_counter() - started)
        connection.close()
        if pipe.poll(0.05):
            break
    pipe.send(times)


def _quantiles(seconds: list[float]) -> list[float]:
    return (1000 * np.percentile(seconds, [50, 99, 100])).round(1).tolist()
