"""Whole requests a second over HTTP, from as many connections as keep each server's workers busy."""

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

WORKERS, CONNECTIONS, SECONDS, DISTINCT = 2, 8, 8, 100

Request = tuple[str, list[str]]
Post = Callable[[str, dict[str, Any]], Any]


def ours(post: Post, user: str, items: list[str]) -> dict[str, list[str]]:
    return post("/v1/features", {"user": user, "items": items})["neighbors"]


def theirs(post: Post, user: str, items: list[str]) -> dict[str, list[str]]:
    def read(features: list[str], entities: dict[str, list[str]]) -> dict[str, list[Any]]:
        found = post("/get-online-features", {"features": features, "entities": entities})
        names = found["metadata"]["feature_names"]
        return {name: column["values"] for name, column in zip(names, found["results"], strict=True)}

    return stock.lookup(read, user, items)


def compare(settings: Settings, requests: list[Request]) -> dict[str, float]:
    sides = {
        "coclick": (ours, ["coclick", "serve", "--home", settings.home]),
        "stock": (theirs, ["feast", "-c", stock.repository(settings), "serve", "--no-access-log"]),
    }
    rates, answers = {}, []
    for side, (lookup, command) in sides.items():
        with server(command, WORKERS) as (port, _):
            recorded = [_record(port, lookup, request) for request in requests[:DISTINCT]]
            answers.append([answer for answer, _ in recorded])
            rates[side] = round(_rate(port, [posts for _, posts in recorded]), 1)
    assert answers[0] == answers[1]
    return rates | {"ratio": round(rates["coclick"] / rates["stock"], 1)}


def _record(port: int, lookup: Callable[..., Any], request: Request) -> tuple[Any, list[tuple[str, bytes]]]:
    """The answer, and what was posted to get it. Posting that again leaves the cores to the server."""
    connection, posts = http.client.HTTPConnection("127.0.0.1", port), []

    def post(path: str, body: dict[str, Any]) -> Any:
        posts.append((path, json.dumps(body).encode()))
        return json.loads(_post(connection, *posts[-1]))

    with closing(connection):
        return lookup(post, *request), posts


def _rate(port: int, requests: list[list[tuple[str, bytes]]]) -> float:
    waiting, started = itertools.cycle(requests), time.perf_counter()

    def send(_: int) -> int:
        connection, done = http.client.HTTPConnection("127.0.0.1", port), 0
        while time.perf_counter() - started < SECONDS:
            for path, body in next(waiting):
                _post(connection, path, body)
            done += 1
        return done

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return sum(threads.map(send, range(CONNECTIONS))) / (time.perf_counter() - started)


def _post(connection: http.client.HTTPConnection, path: str, body: bytes) -> bytes:
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    answer = connection.getresponse()
    content = answer.read()
    assert answer.status == 200, content
    return content


@contextmanager
def server(command: list[Any], workers: int) -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    port, program = free_port(), Path(sys.executable).with_name(command[0])
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    with subprocess.Popen(
        [program, *command[1:], *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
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
