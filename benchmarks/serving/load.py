"""Complete lookups a second over HTTP, with enough connections to keep each server's workers busy."""

import http.client
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.serving import stock
from coclick.settings import Settings
from tests.support.ports import free_port

WORKERS, CONNECTIONS, SECONDS, DISTINCT_REQUESTS = 2, 8, 8, 100

Request = tuple[str, list[str]]
Post = Callable[[str, dict[str, Any]], Any]


def coclick_lookup(post: Post, user: str, items: list[str]) -> dict[str, list[str]]:
    return post("/v1/features", {"user": user, "items": items})["neighbors"]


def feast_lookup(post: Post, user: str, items: list[str]) -> dict[str, list[str]]:
    def read(features: list[str], entities: dict[str, list[str]]) -> dict[str, list[Any]]:
        response = post("/get-online-features", {"features": features, "entities": entities})
        names = response["metadata"]["feature_names"]
        return {name: column["values"] for name, column in zip(names, response["results"], strict=True)}

    return stock.lookup(read, user, items)


def compare(settings: Settings, requests: list[Request]) -> dict[str, float]:
    sides = {
        "coclick": (coclick_lookup, ["coclick", "serve", "--home", settings.home]),
        "stock": (feast_lookup, ["feast", "-c", stock.repository(settings), "serve", "--no-access-log"]),
    }
    rates, responses = {}, []
    for side, (lookup, command) in sides.items():
        with server(command, WORKERS) as (port, _):
            recorded = [_record(port, lookup, request) for request in requests[:DISTINCT_REQUESTS]]
            responses.append([response for response, _ in recorded])
            rates[side] = round(rate(port, [posts for _, posts in recorded]), 1)
    assert responses[0] == responses[1]
    return rates | {"ratio": round(rates["coclick"] / rates["stock"], 1)}


def _record(port: int, lookup: Callable[..., Any], request: Request) -> tuple[Any, list[tuple[str, bytes]]]:
    """The response, and the posts that produced it. Replaying those is cheap, which leaves the cores to the server."""
    connection, posts = http.client.HTTPConnection("127.0.0.1", port), []

    def post(path: str, body: dict[str, Any]) -> Any:
        posts.append((path, json.dumps(body).encode()))
        return json.loads(_post(connection, *posts[-1]))

    with closing(connection):
        return lookup(post, *request), posts


def rate(port: int, requests: list[list[tuple[str, bytes]]], seconds: float = SECONDS) -> float:
    pending, started = itertools.cycle(requests), time.perf_counter()

    def send(_: int) -> int:
        connection, completed = http.client.HTTPConnection("127.0.0.1", port), 0
        while time.perf_counter() - started < seconds:
            for path, body in next(pending):
                _post(connection, path, body)
            completed += 1
        return completed

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return sum(threads.map(send, range(CONNECTIONS))) / (time.perf_counter() - started)


def _post(connection: http.client.HTTPConnection, path: str, body: bytes) -> bytes:
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return content


@contextmanager
def server(command: list[Any], workers: int, environment: dict[str, str] | None = None) -> Iterator[tuple[int, int]]:
    """Yields the server's port and process id."""
    port, program = free_port(), Path(sys.executable).with_name(command[0])
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    with subprocess.Popen(
        [program, *command[1:], *options], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not _is_up(port):
                assert process.poll() is None
                time.sleep(0.2)
            time.sleep(3)  # for the slower worker
            yield port, process.pid
        finally:
            process.terminate()


def _is_up(port: int) -> bool:
    with suppress(OSError):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/openapi.json")
        return connection.getresponse().status == 200
    return False
