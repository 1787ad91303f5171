import gc
import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import redis
from hypothesis import HealthCheck, settings

from coclick.onboarding.simulation import Shop
from tests.support.homes import Home, march
from tests.support.redis_server import redis_server
from tests.support.s3_server import s3, s3_endpoint  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

LONG_TESTS = bool(os.environ.get("LONG_TESTS"))
SMALL_SHOP = Shop(items=400, users=300, pages_per_day=1200, days=4)
QUICK = {"training__epochs": 1, "training__network__width": 16}
DECLARED = """
training = { models = ["gdcin"], epochs = 1, network.width = 16 }
features.counters.user_by_brand = { by = ["user_id", "item.brand"], days = [1, 3] }
features.counters.device_by_style = { by = ["request.device", "item.style"], days = [3] }
features.counters.by_query = { by = ["query", "request.hour"], days = [3] }
"""


def pytest_configure():
    """Not at import, since benchmarks import this module and must keep the defaults."""
    for variable in [name for name in os.environ if name.startswith(("COCLICK_", "MLFLOW_"))]:
        del os.environ[variable]
    # OpenMP threads slow each other down badly when tests run in parallel.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Each full collection goes over the millions of objects that PyTorch, Feast and Great Expectations import.
    gc.set_threshold(200_000)


def pytest_collection_modifyitems(items):
    listed = () if LONG_TESTS else Path(__file__).with_name("long.txt").read_text().splitlines()
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(tuple(listed)):
            item.add_marker(pytest.mark.skip(reason="set LONG_TESTS"))


@pytest.fixture
def home(tmp_path):
    # Characters that mean something to a shell, to SQL and to a glob.
    return Home(tmp_path / "a shop's [home] $day")


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
        self.send_response(200)
        self.end_headers()


@pytest.fixture(scope="module")
def webhook():
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.messages = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sqlite", "redis"])
def each_store(request, monkeypatch):
    """Runs a test once on each online store. Redis starts empty."""
    if request.param == "redis":
        url = request.getfixturevalue("redis_url")
        redis.Redis.from_url(url).flushall()
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
    return request.param


@pytest.fixture(scope="session")
def live_shop(tmp_path_factory):
    """A simulated shop with live models, up to 4 March. Tests that change it take `shop` instead."""
    home = Home(tmp_path_factory.mktemp("shop")).configure(**QUICK)
    SMALL_SHOP.write(home.logs, march(4))
    return home.run(until=None)


@pytest.fixture(scope="session")
def declared_shop(tmp_path_factory):
    """Likewise, with a feature of most kinds and an outcome. Its live model is GDCIN, which reads every input."""
    home = Home(tmp_path_factory.mktemp("declared"))
    replace(SMALL_SHOP, days=5, extras=True).write(home.logs, march(5))
    (home.path / "coclick.toml").write_text(DECLARED + SMALL_SHOP.declarations)
    (home.path / "features").mkdir()
    (home.path / "features/prices.sql").write_text(
        "SELECT user_id, avg(numbers['price']) AS clicked_price FROM clicks JOIN items USING (item_id) GROUP BY ALL"
    )
    return home.run(until=None)


@pytest.fixture
def shop(live_shop, tmp_path):
    return live_shop.copy_unserved(tmp_path / "shop")
