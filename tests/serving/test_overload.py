"""A server under overload, slow clients or a stalled store. benchmarks/serving/overload.py measures the times."""

import asyncio
import socket
from contextlib import ExitStack

import pytest
import redis
from starlette.responses import PlainTextResponse

from coclick.serving.http import admission
from tests.conftest import QUICK
from tests.support.http_server import serving
from tests.support.redis_server import redis_server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

REQUEST = {"user": "u1", "items": ["i1", "i2"]}


@pytest.mark.parametrize(
    ("size", "running", "queued"),
    [(10, admission.MAX_RUNNING, admission.MAX_QUEUED), (admission.LARGE_BYTES + 1, 1, admission.MAX_LARGE_QUEUED)],
)
def test_work_in_flight_is_bounded_and_probes_bypass_the_queue(size, running, queued):
    async def scenario():
        started, unblock = [], asyncio.Event()

        async def app(scope, receive, send):
            if scope["method"] == "POST":
                started.append(scope)
                await unblock.wait()
            await PlainTextResponse("ok")(scope, receive, send)

        async def request(method="POST"):
            sent = asyncio.Queue()
            (body := asyncio.Queue()).put_nowait({"type": "http.request", "body": b" " * size})
            await guarded({"type": "http", "method": method}, body.get, sent.put)
            head = sent.get_nowait()
            return head["status"], dict(head["headers"]).get(b"retry-after")

        guarded = admission.Admission(app)
        tasks = [asyncio.create_task(request()) for _ in range(100)]
        assert await tasks[-1] == (503, b"1") and await request("GET") == (200, None)
        assert (len(started), sum(not task.done() for task in tasks)) == (running, running + queued)
        assert await tasks[running] == (503, b"1")  # it timed out in the queue
        unblock.set()
        await asyncio.gather(*tasks)
        assert (await request(), guarded.buffered) == ((200, None), 0)

    asyncio.run(scenario())


def test_half_sent_requests_block_nothing_and_time_out(live_shop):
    with serving(live_shop) as http, ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(("127.0.0.1", http.base_url.port))) for _ in range(300)]
        head = b"POST /v1/rank HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n"
        for number, connection in enumerate(slow):
            connection.sendall(head + b"\r\n{" * (number % 2))
        assert http.get("/healthz").is_success and http.post("/v1/rank", json=REQUEST).is_success
        assert {connection.recv(12) for connection in slow} == {b"HTTP/1.1 408"}


@pytest.mark.parametrize("on_failure", ["error", "anonymous"])
def test_a_paused_redis_gives_503_or_a_degraded_ranking_until_it_is_back(shop, tmp_path, monkeypatch, on_failure):
    def age():
        return float(http.get("/metrics").text.partition("\ncoclick_release_age_seconds ")[2].split()[0])

    with redis_server(tmp_path) as url:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
        with serving(shop.configure(**QUICK, serving__on_store_failure=on_failure).run("publish")) as http:
            personal, anonymous = (http.post("/v1/rank", json=REQUEST | {"user": user}).json() for user in ("u1", None))
            assert personal["scores"] != anonymous["scores"] and not personal["degraded"]

            redis.Redis.from_url(url).client_pause(6000)
            ranked, lookup = (http.post(f"/v1/{path}", json=REQUEST) for path in ("rank", "features"))
            assert (lookup.status_code, lookup.headers["retry-after"]) == (503, "1")
            if on_failure == "anonymous":
                assert (ranked.json()["scores"], ranked.json()["degraded"]) == (anonymous["scores"], True)
                assert http.get("/readyz").is_success
            else:
                assert ranked.status_code == 503
                wait_until(lambda: http.get("/readyz").status_code == 503)
            before = age()
            wait_until(lambda: age() > before)
            assert http.get("/healthz").is_success and http.post("/v1/features", json=REQUEST).status_code == 503

            wait_until(lambda: http.post("/v1/features", json=REQUEST).is_success and http.get("/readyz").is_success)
            assert http.post("/v1/rank", json=REQUEST).json()["scores"] == personal["scores"]
