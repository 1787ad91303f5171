"""`coclick serve`, as a real process on loopback."""

import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from coclick import Client
from coclick.pipeline.steps import rollback
from tests.conftest import QUICK
from tests.support.homes import march
from tests.support.http_server import serving

TOKEN = "a token for the tests"


@pytest.fixture(scope="module")
def served(live_shop, tmp_path_factory):
    home = live_shop.copy(tmp_path_factory.mktemp("served") / "shop")
    with serving(home.configure(**QUICK, features__freshness="realtime").run("publish")) as http:
        yield http, Client(home.path)


def test_responses_match_the_client(served):
    http, client = served
    request = {"user": "u1", "items": [7, "i2", 7, "unknown"], "at": "2026-03-05T10:00:00Z"}
    lookup, expected = http.post("/v1/features", json=request).json(), asdict(client.lookup("u1", request["items"]))
    assert [(item["id"], item["known"]) for item in lookup["items"]] == [
        ("7", False),
        ("i2", True),
        ("7", False),
        ("unknown", False),
    ]
    assert lookup.pop("release")["id"] == expected.pop("release")["id"]
    assert lookup == expected

    ranked = http.post("/v1/rank", json=request | {"query": "new shoes", "model": "dcin", "explain": True}).json()
    at = client.settings.start_of(march(5)).replace(hour=10)
    assert ranked["scores"] == pytest.approx(client.rank("u1", request["items"], "new shoes", None, "dcin", at).scores)
    assert ranked["explanations"][1]["clicks"][0]["item"] in lookup["history"]


def test_retrieval_matches_the_client(served):
    http, client = served
    assert http.post("/v1/similar", json={"item": "i3"}).json()["weights"] == client.similar("i3").weights != []
    request = {"user": "u1", "count": 5, "exclude_clicked": True}
    assert http.post("/v1/recommend", json=request).json()["items"] == client.recommend(**request).items
    assert http.post("/v1/recommend", json={"user": "u1", "count": 0}).status_code == 422


def test_a_click_shows_in_the_next_lookup(served):
    http, _ = served
    stored = http.post("/v1/events", json={"events": [{"user_id": 12, "item_id": "i1", "page": ["i2", "i1"]}]})
    assert stored.json() == {"stored": 1, "shown": True}
    lookup = http.post("/v1/features", json={"user": "12"}).json()
    assert (lookup["history"], lookup["context"]) == (["i1"], [["i2"]])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("features", {"items": []}, 422, "user: Field required"),
        ("features", {"user": "u", "items": "i1"}, 422, "items: "),
        ("features", {"user": "u", "items": [1.5]}, 422, "items.0"),
        ("features", {"user": "u", "items": [True]}, 422, "items.0"),
        ("features", {"user": "u", "item": []}, 422, "item: Extra"),
        ("features", {"user": "u" * 1025}, 422, "1024"),
        ("features", {"user": "\ud800"}, 422, "user"),
        ("features", {"user": "u", "items": ["i"] * 10_001}, 422, "10000"),
        ("features", {"user": "u", "at": "2026-03-05T10:00"}, 422, "at: "),
        ("features", {"user": "u", "at": "9999-12-31T23:59:59-05:00"}, 422, "at: "),
        ("events", {"events": [{"user_id": "u", "item_id": "i", "event_time": 0}]}, 422, "event_time"),
        ("features", b'{"user": ', 422, "not valid JSON"),
        ("features", b"[" * 100_000, 400, "body"),
        ("features", b" " * 2_000_001, 413, "2,000,000"),
        ("features", [b" " * 100_000] * 21, 413, "2,000,000"),
        ("rank", {"user": "u", "items": [], "model": "x"}, 422, "gin"),
        ("rank", {"user": "u", "items": ["i"] * 101, "explain": True}, 422, "limit of 100"),
        ("events", {"events": [{"user_id": "u"}]}, 422, "item_id"),
        ("events", {"events": [{"type": "view"}]}, 422, "page_view"),
        ("events", {"events": [{"user_id": "u", "item_id": "i"}] * 1001}, 422, "1000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_names_its_cause(served, path, body, status, cause):
    content = json.dumps(body) if isinstance(body, dict) else iter(body) if isinstance(body, list) else body
    response = served[0].post(f"/v1/{path}", content=content, headers={"content-type": "application/json"})
    assert response.status_code == status
    assert cause in response.json()["detail"] and len(response.text) < 300


def test_it_serves_an_openapi_schema_and_metrics(served):
    http, _ = served
    http.post("/v1/rank", json={"user": None, "items": ["i1"], "model": "gin"})
    schema = http.get("/openapi.json").json()
    assert schema["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"
    for path in ("/v1/features", "/v1/rank", "/v1/events"):
        assert schema["paths"][path]["post"]["security"] == [{"HTTPBearer": []}]
    metrics = http.get("/metrics").text
    for name in ('requests_total{path="/v1/rank",status="200"}', 'rankings_total{model="gin"}', "release_age_seconds "):
        assert f"\ncoclick_{name}" in metrics


def test_a_web_page_cannot_use_a_server_without_a_token(served):
    http, _ = served
    assert http.post("/v1/features", json={"user": "u1"}, headers={"host": "shop.example"}).status_code == 403
    assert http.post("/v1/events", content='{"events": []}').status_code == 415


def test_it_starts_only_on_a_free_port_of_loopback_unless_it_has_a_token(home):
    assert "needs a token" in home.start("serve", "--host", "0.0.0.0").communicate()[1]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in home.start("serve", "--port", str(taken.getsockname()[1])).communicate()[1]


@pytest.mark.slow
def test_no_response_fails_or_mixes_releases_during_a_killed_publish_and_a_rollback(home, each_store):
    home.configure(checks__min_volume=0, serving__token=TOKEN).write_day(1)
    home.run()
    seen, stop = Counter(), threading.Event()

    def load():
        while not stop.is_set():
            lookup = http.post("/v1/features", json={"user": "u0", "items": ["X"]}).raise_for_status().json()
            seen[lookup["release"]["day"], *lookup["history"], lookup["user"]["clicks"], *lookup["neighbors"]["X"]] += 1
            time.sleep(0.01)

    def wait_for(day):
        while {http.get("/readyz", headers={"connection": "close"}).json().get("day") for _ in range(20)} != {day}:
            time.sleep(0.1)

    with serving(home, workers=2, until="/healthz") as http, ThreadPoolExecutor(3) as threads:
        assert http.post("/v1/features", json={"user": "u0"}).status_code == 401
        http.headers["authorization"] = f"Bearer {TOKEN}"
        assert http.get("/readyz").status_code == http.post("/v1/features", json={"user": "u0"}).status_code == 503
        home.run("publish").write_day(2, pages=10_000, items="XYZ")
        home.run()
        wait_for("2026-03-01")
        loads = [threads.submit(load) for _ in range(3)]
        try:
            publisher = home.start("run", "--until", "publish")
            while len(home.online_keys()) < 1000:
                assert publisher.poll() in (None, 0), publisher.stderr.read()
                time.sleep(0.005)
            publisher.kill()
            publisher.communicate()
            assert "2026-03-02" in home.start("run", "--until", "publish").communicate()[0]
            wait_for("2026-03-02")
            rollback(home.settings)
            wait_for("2026-03-01")
        finally:
            stop.set()
        for future in loads:
            future.result()
    print(f"{each_store}: {seen.total()} responses")
    assert set(seen) == {("2026-03-01", "B", "A", 2), ("2026-03-02", "Y", "X", "B", "A", 4, "Y")}
    assert len(home.online_keys()) == (3 + 3) + (10_000 + 6)
