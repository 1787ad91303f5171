import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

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

for variable in [name for name in os.environ if name.startswith(("COCLICK_", "MLFLOW_"))]:
    del os.environ[variable]

# OpenMP threads slow each other down badly when tests run in parallel.
os.environ.setdefault("OMP_NUM_THREADS", "1")

LONG_TESTS = bool(os.environ.get("LONG_TESTS"))
SMALL_SHOP = Shop(items=400, users=300, pages_per_day=1200, days=4)
QUICK = {"training__epochs": 1, "training__network__width": 16}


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


@pytest.fixture
def shop(live_shop, tmp_path):
    return live_shop.copy(tmp_path / "shop")
