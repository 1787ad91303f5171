"""Damaged files and stores that fail: no traceback, no wrong answer, and a run repairs whatever can be rebuilt."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import redis

from coclick import Client, CoclickError
from coclick.errors import Unavailable
from coclick.maintenance.user_deletion import forget
from coclick.maintenance.user_lists import users_in
from coclick.monitoring import health
from coclick.online import open_store
from coclick.online.stores.redis import RedisFeatures
from coclick.pipeline import steps
from coclick.serving.request_log import read_batch
from coclick.storage.lake import Lake
from coclick.utils import checksums
from tests.conftest import LONG_TESTS, QUICK, SMALL_SHOP
from tests.support.homes import Home, march
from tests.support.redis_server import redis_server

pytestmark = pytest.mark.slow

NEVER_STALE = {"checks__stale_hours": 10**6}
SETTINGS = {**QUICK, **NEVER_STALE, "training__models": ["dnn"], "serving__parity_sample": 0}


def problems(home):
    try:
        return health.problems(home.settings, home.status())
    except CoclickError as error:
        return [str(error)]


def responses(home):
    client = Client(home.path)
    ranked = client.rank("u1", ["i1", "i2"], model="dnn", at=home.settings.end_of(march(3)))
    return asdict(client.lookup("u1", ["i1", "i2"])) | {"release": None}, [round(score, 5) for score in ranked.scores]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("healthy") / "home").configure(**SETTINGS)
    for days in (1, 2):
        replace(SMALL_SHOP, days=days, items=160, users=100, pages_per_day=600).write(home.logs, march(days))
        home.write(f"clicks/bad{days}.csv", f"user_id,item_id,event_time\nu1,,{march(days)}T10:00Z\n")
        home.run(None if days == 2 else "publish")
    client = Client(home.configure(**SETTINGS | {"serving__parity_sample": 1}).path)
    client.lookup("u1"), client.click("u1", "i1"), client.flush()
    assert problems(home.configure(**SETTINGS).run(None)) == []
    return home


def files_of(home):
    """Every file with LONG_TESTS, otherwise the newest of each kind."""
    names = sorted(name for name in home.stored() if name != "coclick.toml")
    kinds = {re.sub(r"\d{4}-\d\d-\d\d[^/]*|[0-9a-f]{16,}|^locks/.*", "", name): name for name in names}
    return names if LONG_TESTS else list(kinds.values())


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_damage_to_any_file_is_detected_or_harmless_and_then_repaired(healthy, tmp_path, damage, half):
    expected, tables = responses(healthy), healthy.versions()
    assert len(files_of(healthy)) > 30
    for name in files_of(healthy)[half::2]:
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        home = healthy.copy(tmp_path / "home")
        path = home.path / name
        path.unlink() if damage == "deleted" else os.truncate(path, path.stat().st_size // 2)
        try:
            assert responses(home) == expected, name
        except CoclickError:
            assert problems(home), name
        if name == "ledger.db":
            with pytest.raises(CoclickError, match="coclick restore"):
                home.run(None)
            continue
        if name.startswith("lake/") and name.removeprefix("lake/") in Lake(healthy.settings).files():
            assert "coclick run" in problems(home)[0], name
            with pytest.raises(CoclickError, match="missing or damaged"):
                home.sql(f"FROM {name.split('/')[1]}")
        assert problems(home.run(None)) == [], name
        assert (responses(home), home.versions()) == (expected, tables), name


def test_a_healthy_night_reads_no_stored_file_to_check_it(healthy, tmp_path, monkeypatch):
    home = Home(shutil.copytree(healthy.path, tmp_path / "home", copy_function=shutil.copyfile)).run(None)
    read, of = [], checksums.Checksum.of.__func__
    monkeypatch.setattr(checksums.Checksum, "of", classmethod(lambda cls, path: (read.append(path), of(cls, path))[1]))
    home.run(None)
    assert {path.name for path in read} <= {"registry.pb"}


def test_corrupt_bytes_are_detected_and_replaced_by_reingest(healthy, tmp_path):
    home = healthy.copy(tmp_path / "home")
    for path in home.path.glob("lake/clicks/2026-03-02/*"):
        path.write_bytes(path.read_bytes()[:100] + b"broken" + path.read_bytes()[106:])
    assert "clicks of 2026-03-02" in home.status()["damaged"]
    assert home.run(None, days=[march(2)], reingest=True).versions() == healthy.versions() and problems(home) == []


def test_data_gone_from_the_logs_needs_a_restore_but_does_not_block_releases(home):
    for day in (1, 2, 3):
        home.write_day(day)
    home.run("publish")
    for path in [*home.logs.glob("*/2026-03-01.csv"), *home.path.glob("lake/clicks/2026-03-01/*")]:
        path.unlink()
    home.write_day(4)
    with pytest.raises(CoclickError, match=r"clicks of 2026-03-01 are missing .*coclick restore"):
        home.run("publish")
    assert home.status()["release"]["day"] == "2026-03-04"


def test_one_damaged_model_stops_nothing_else(shop):
    best, other = shop.status()["answering"], {"gin": "dcin", "dcin": "gin"}
    (weights,) = shop.path.glob(f"releases/models/{best}.*/weights.safetensors")
    running = Client(shop.path, patient=True)
    before = running.refresh() and running.rank("u1", ["i1"]).scores
    for path in (weights, *shop.path.glob("releases/generations/*")):
        content = path.read_bytes()
        os.truncate(path, 100)
        assert running.rank("u1", ["i1"]).scores == before and running.lookup("u1", ["i1"]).items[0].known
        if path != weights:
            path.write_bytes(content)

    client = Client(shop.path, patient=True)
    ranked = client.refresh() and client.rank("u1", ["i1"])
    assert (ranked.model, ranked.degraded) == (other[best], True) and client.lookup("u1").history
    with pytest.raises(Unavailable, match=r"weights\.safetensors"):
        client.rank("u1", ["i1"], model=best)
    assert "weights.safetensors" in shop.status()["damaged"]
    assert not Client(shop.run(None).path).rank("u1", ["i1"], model=best).degraded


def test_status_check_passes_only_for_a_working_home(healthy, tmp_path):
    def run_status(home, *options):
        command = home.start("status", *options)
        return *command.communicate(), command.returncode

    assert run_status(healthy, "--check")[2] == 0
    metrics = run_status(healthy, "--prometheus")[0]
    assert "\ncoclick_ok 1\n" in metrics and 'coclick_model_age_seconds{model="dnn"} ' in metrics
    empty = Home(tmp_path / "empty")
    assert "no ledger" in run_status(empty, "--check")[1] and "\ncoclick_ok 0\n" in run_status(empty, "--prometheus")[0]
    assert not (empty.path / "ledger.db").exists()

    home = healthy.copy(tmp_path / "home")
    replace(SMALL_SHOP, days=3, items=160, users=100, pages_per_day=600).write(home.logs, march(3))
    assert "1 days older" in problems(home.configure(**SETTINGS, checks__stale_model_days=0).run("publish"))[0]
    other = Home(tmp_path / "other").configure(**NEVER_STALE).with_example().run("publish")
    assert "No model is live" in problems(other)[0]
    shutil.copy(other.path / "online.db", home.path / "online.db.new")
    for suffix in ("-wal", "-shm"):
        (home.path / f"online.db{suffix}").unlink(missing_ok=True)
    (home.path / "online.db.new").replace(home.path / "online.db")
    assert "not in this ledger" in problems(home)[0]


def test_failed_parity_and_a_rejected_model_send_alerts(healthy, tmp_path, webhook):
    alerting = {"airflow__webhook": f"http://127.0.0.1:{webhook.server_port}", "serving__parity_sample": 1}
    home = healthy.copy(tmp_path / "home").configure(**SETTINGS | alerting, training__learning_rate=0.5)
    subprocess.run([sys.executable, "-c", DELETE_USER_BEHAVIOUR, home.path / "online.db"], check=True)
    client = Client(home.path)
    [client.lookup(f"u{number}") for number in range(50)], client.flush()
    home.run(None, full_retrain=True)
    assert [text.split()[1:3] for text in webhook.messages[-2:]] == [["failed:", "51"], ["was", "rejected,"]]
    assert "Parity failed" in problems(home)[0]


DELETE_USER_BEHAVIOUR = """
import sqlite3, sys
with sqlite3.connect(sys.argv[1]) as store:
    store.execute("DELETE FROM coclick_user_behaviour")"""


def test_a_serving_host_takes_its_settings_from_the_release(shop, tmp_path):
    shop.configure(**QUICK, features__freshness="realtime").run("publish")
    host = Home(tmp_path / "host").configure(timezone="Asia/Tokyo", features__history=2, features__page_context=1)
    for name in ("releases", "online.db", "events.db"):
        (host.path / name).symlink_to(shop.path / name)
    Client(shop.path).click("u2", "i1")
    Client(host.path).click("u1", "i1", page=["i1", "i2", "i3"])
    local, remote = (Client(home.path) for home in (shop, host))
    assert local.lookup("u1").context[0] == ["i2", "i3"]
    assert local.rank("u1", ["i1"], at=(now := datetime.now(UTC))).scores == remote.rank("u1", ["i1"], at=now).scores
    assert local.lookup("u1").release.age_seconds == pytest.approx(remote.lookup("u1").release.age_seconds, abs=60)


def test_rollback_reaches_the_day_before_through_late_clicks(home, each_store):
    home.configure(retention__generation_minutes=0)
    for day in (1, 2):
        home.write_day(day)
        home.run("publish")

    def late_click(second):
        home.write(
            f"clicks/{second}.csv", f"request_id,user_id,event_time,item_id\nr2-0,u0,2026-03-02T10:00:{second}Z,C"
        )
        return home.run("publish").status()["release"]["day"]

    assert late_click(10) == late_click(11) == "2026-03-02"
    assert steps.rollback(home.settings).day == march(1) and late_click(12) == "2026-03-01"


def test_a_redis_that_fills_up_is_left_as_it_was(home, tmp_path, monkeypatch):
    with redis_server(tmp_path) as url:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
        home.configure(features__freshness="realtime").write_day(1)
        keys, store = home.run("publish").online_keys(), redis.Redis.from_url(url)
        store.config_set("maxmemory", store.info()["used_memory"] + 1_500_000)
        home.write_day(2, pages=10_000)
        for _ in range(2):
            with pytest.raises(Unavailable, match="maxmemory"):
                home.run("publish")
            assert home.online_keys() == keys
        (client := Client(home.path)).click("u0", "live")
        assert client.lookup("u0").history[0] == "live"


@pytest.mark.parametrize("moment", ["write", "write_pointer"])
def test_a_redis_that_is_emptied_while_publishing_makes_nothing_live(home, redis_url, monkeypatch, moment):
    monkeypatch.setenv("COCLICK_ONLINE_STORE", redis_url)
    (flush := redis.Redis.from_url(redis_url).flushall)()
    home.write_day(1)
    with monkeypatch.context() as outage:
        step = getattr(RedisFeatures, moment)
        outage.setattr(RedisFeatures, moment, lambda *arguments: (flush(), step(*arguments))[1])
        with pytest.raises(Unavailable, match="lost rows"):
            home.run("publish")
    assert open_store(home.settings).pointer() is None
    assert Client(home.run("publish").path).lookup("u0").history == ["B", "A"]


def test_no_invalid_time_or_request_log_entry_can_stop_a_run(home, each_store):
    home.configure(serving__parity_sample=1).write_day(1)
    client = Client(home.run("publish").path)
    for time in ("9999-12-31T23:59:59-05:00", "0001-01-01T00:00:00+05:00", "1970-01-01T00:00:00Z"):
        with pytest.raises(CoclickError, match="at: it is before 2000"):
            client.lookup("u0", at=datetime.fromisoformat(time))
        with pytest.raises(CoclickError, match="event_time"):
            client.click("u0", "A", event_time=time)
    entry = {"release": "r", "release_day": "2026-03-01", "user_id": "u0", "event_time": 253402318799 * 10**6}
    for changes in ({}, {"event_time": 10**15, "items": 7}, {"event_time": 10**15, "release_day": "x"}):
        client._request_log.add("lookups", **entry | changes)
    client.lookup("u0"), client.flush()
    open_store(home.settings).request_log.append(b"no batch")
    assert [verdict["lookups"] for verdict in steps.audit(home.settings)] == [1]
    forget(home.settings, ["u1"])


def test_a_forgotten_users_live_events_are_dropped(home, each_store, tmp_path):
    home.configure(features__freshness="realtime", serving__parity_sample=1).write_day(1)
    client = Client(home.run("publish").path)
    (tmp_path / "ids.txt").write_text("\ufeffu0\r\n\r\n u1 \r\n")
    assert "Erased" in home.start("forget", "--file", tmp_path / "ids.txt").communicate()[0]
    for _ in range(2):
        client.send([{"user_id": user, "item_id": "live"} for user in ("u0", "u1", "u2")])
        assert [client.lookup(user).history[:1] for user in ("u0", "u1", "u2")] == [[], [], ["live"]]
        client.flush()
        assert "u0" not in str(list(map(read_batch, request_log_batches(home))))
        if url := home.settings.online_store:
            redis.Redis.from_url(url.get_secret_value()).flushall()
        home.run("publish")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("007\nu 1\n", None),
        ('"007"\r\n\r\n u 1 \r\n', None),
        ("Erasure requests\n\nAsked on;User ID\n1.3.2026;007\n2.3.2026;u 1\n;\n", None),
        ('{"user_id": "007"}\n{"user_id": "u 1"}\n', None),
        ("007,1 March\nu 1,2 March\n", "no column user_id"),
        ("user_id,asked\n007,today\nu 1,today,twice\n", "line 3 is a malformed row"),
    ],
)
def test_a_file_of_users_is_read_completely_or_rejected(home, content, cause):
    (path := home.path / "ids.csv").write_text(content)
    with pytest.raises(CoclickError, match=cause) if cause else nullcontext():
        assert users_in(home.settings, path) == ["007", "u 1"]


def request_log_batches(home):
    return [batch for batches in open_store(home.settings).request_log.drain(100) for batch in batches]


FORKING = """
import os, sys, time
from coclick import Client
client, parent = Client(sys.argv[1]), os.getpid()
client.click("u0", "before"), client.lookup("u0")
if os.fork():
    sys.exit()
while os.getppid() == parent:
    time.sleep(0.01)
client.click("u0", "after"), client.lookup("u0")
print("ready", flush=True)
sys.stdin.readline()
client.click("u0", "last")
print(client.lookup("u0").release.day, flush=True)"""


def test_a_forked_client_outlives_its_parent(home):
    home.configure(features__freshness="realtime").write_day(1)
    home.start("run", "--until", "publish").communicate()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING, home.path], **pipes) as forking:
        assert forking.stdout.readline() == "ready\n"
        home.write_day(2)
        home.start("run", "--until", "publish").communicate()
        assert forking.communicate("\n")[0] == "2026-03-02\n"
    assert Client(home.path).lookup("u0").history[:3] == ["last", "after", "before"]


AS_NOBODY = """
import os, sys
from coclick import Client
Client(sys.argv[1]).rank("u1", ["i1"])  # import everything before dropping privileges
os.setuid(65534)
print(Client(sys.argv[2]).rank("u1", ["i1"]).model)"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_server_may_run_as_another_user(healthy):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        home = healthy.copy(Path(folder, "home"))
        home.start("run").communicate()
        assert subprocess.check_output([sys.executable, "-c", AS_NOBODY, healthy.path, home.path], text=True) == "dnn\n"


def test_redis_urls_with_acl_users_ipv6_and_options(home, tmp_path, monkeypatch):
    home.write_day(1)
    with redis_server(tmp_path) as url:
        store = redis.Redis.from_url(url)
        store.acl_setuser("shop", enabled=True, passwords=["+x"], keys=["*"], commands=["+@all", "-@dangerous"])
        port = url.rpartition(":")[2]
        monkeypatch.setenv("COCLICK_ONLINE_STORE", f"redis://shop:x@127.0.0.1:{port}?timeout=3")
        assert Client(home.run("publish").path).lookup("u0").history == ["B", "A"]
        monkeypatch.setenv("COCLICK_ONLINE_STORE", f"redis://shop:x@[::ffff:127.0.0.1]:{port}")
        home.write_day(2)
        assert Client(home.run("publish").path).lookup("u0").release.day == "2026-03-02"
        monkeypatch.setenv("COCLICK_ONLINE_STORE", f"{url}?colour=red")
        with pytest.raises(CoclickError, match="colour"):
            Client(home.path)


def test_live_clicks_with_equal_timestamps_are_trimmed(home, each_store):
    store = open_store(home.settings)
    store.clicks.add([("u", 1, f"{number:03}".encode()) for number in range(50)], keep=5)
    assert store.clicks.latest("u", 2, 100) == [b"049", b"048", b"047", b"046", b"045"]
