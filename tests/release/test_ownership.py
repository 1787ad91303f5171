"""Which home owns a store; `adopt`, `backup` and `restore`."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import redis

from coclick import Client, CoclickError
from coclick.maintenance.adoption import adopt
from coclick.maintenance.backup import backup, restore
from coclick.maintenance.user_deletion import forget
from coclick.pipeline.steps import rollback
from tests.conftest import SMALL_SHOP
from tests.support.homes import PROGRAMS, Home, march
from tests.support.postgres_server import new_database, postgres_server

pytestmark = pytest.mark.slow


@pytest.fixture
def on_redis(home, redis_url, monkeypatch):
    redis.Redis.from_url(redis_url).flushall()
    monkeypatch.setenv("COCLICK_ONLINE_STORE", redis_url)
    return publish_day(home.configure(features__freshness="realtime"), 1)


def publish_day(home, day):
    home.write_day(day, items="ABCDEFGH"[day - 1 :][:3])
    return home.run("publish")


def live_day(home):
    return Client(home.path).lookup("u0").release.day[-1]


def dump(url):
    store = redis.Redis.from_url(url)
    return {key: store.dump(key) for key in store.scan_iter()}


def test_a_copy_is_rejected_before_it_changes_anything(on_redis, redis_url, tmp_path):
    copy = on_redis.copy(tmp_path / "copy")
    copy.write_day(2)
    before = copy.stored(), dump(redis_url)
    for command in (lambda: copy.run(None), lambda: rollback(copy.settings), lambda: forget(copy.settings, ["u0"])):
        with pytest.raises(CoclickError, match=r"a copy of the home at .*coclick adopt"):
            command()
    teardown = subprocess.run([PROGRAMS / "feast", "teardown"], cwd=copy.path / "feature_repo", capture_output=True)
    assert teardown.returncode and copy.stored() == before[0] and dump(redis_url) == before[1]
    assert "a copy" in copy.status()["blocked"]

    redis.Redis.from_url(redis_url).flushall()
    with pytest.raises(CoclickError, match="a copy"):
        copy.run("publish")
    assert live_day(publish_day(Home(on_redis.path.rename(tmp_path / "moved")), 2)) == "2"


@pytest.mark.parametrize("database", [None, 1])
def test_a_missing_or_wrong_store_variable_is_rejected(on_redis, redis_url, monkeypatch, database):
    before = on_redis.stored()
    monkeypatch.delenv("COCLICK_ONLINE_STORE")
    if database:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", f"{redis_url[:-1]}{database}")
    for command in (lambda: on_redis.run(None), lambda: forget(on_redis.settings, ["u0"])):
        with pytest.raises(CoclickError, match=r"publishes to redis://127.0.0.1:\d+/0"):
            command()
    assert on_redis.stored() == before
    adopt(on_redis.settings)
    assert Client(on_redis.path).lookup("u0").history == ["B", "A"]


@pytest.mark.parametrize("successor", ["an up-to-date copy", "an older copy", "another home"])
def test_adopting_a_store_fails_no_request_and_loses_no_click(on_redis, tmp_path, successor):
    new = on_redis.copy(tmp_path / "new") if "copy" in successor else Home(tmp_path / "new")
    if successor == "another home":
        with pytest.MonkeyPatch.context() as local:
            local.delenv("COCLICK_ONLINE_STORE")
            publish_day(new.configure(features__freshness="realtime"), 1)
    elif successor == "an older copy":
        publish_day(on_redis, 2)
    server = Client(on_redis.path, patient=True)
    server.refresh()
    server.click("u0", "live")
    stop = threading.Event()

    def read():
        while not stop.wait(0.005):
            assert server.lookup("u0").history[0] == "live"

    with ThreadPoolExecutor(1) as threads:
        reader = threads.submit(read)
        try:
            adopt(new.settings)
        finally:
            stop.set()
        reader.result()
    assert Client(new.path).lookup("u0").history == ["live", "B", "A"]
    assert live_day(publish_day(new, 2)) == "2"
    with pytest.raises(CoclickError, match="belongs to another home"):
        on_redis.run("publish")


def test_a_copy_may_not_write_to_the_originals_bucket(home, s3, tmp_path):
    publish_day(home.configure(storage__lake=s3), 1)
    with pytest.raises(CoclickError, match="a copy"):
        home.copy(tmp_path / "copy").run()


def test_feast_teardown_in_a_copy_touches_only_the_copy_and_a_run_repairs_it(home, tmp_path):
    copy, before = publish_day(home, 1).copy(tmp_path / "copy"), home.stored()
    subprocess.run([PROGRAMS / "feast", "teardown"], cwd=copy.path / "feature_repo", check=True)
    assert home.stored() == before and not (copy.path / "online.db").exists()
    assert Client(copy.run("publish").path).lookup("u0").history == ["B", "A"]
    assert home.stored() == before


def test_a_backup_taken_during_a_run_restores_to_what_was_live(shop, tmp_path):
    def responses(home):
        client = Client(home.path)
        return client.lookup("u1").history, client.rank("u1", ["i1"], at=home.settings.end_of(march(5))).scores

    seen = [responses(shop)]
    replace(SMALL_SHOP, days=5).write(shop.logs, march(5))
    run, count = shop.start("run", "--until", "publish"), 0
    while count < 2 or (run.poll() is None and count < 6):
        backup(shop.settings, tmp_path / f"backup{(count := count + 1)}")
        run.poll() is None and threading.Event().wait(1)
    assert run.communicate() and run.returncode == 0
    seen.append(responses(shop))
    for number in {1, count // 2 + 1, count}:
        assert restore(tmp_path / f"backup{number}", tmp_path / f"restored{number}")
        restored = Home(tmp_path / f"restored{number}")
        assert responses(restored) in seen
        shutil.copytree(shop.logs, restored.logs, dirs_exist_ok=True)
        assert responses(restored.run("publish")) == seen[1]


@pytest.mark.parametrize("ledger", ["sqlite", "postgresql"])
def test_restoring_a_backup_older_than_the_store_brings_back_no_forgotten_user(
    home, each_store, ledger, tmp_path, request
):
    if ledger == "postgresql":
        server = postgres_server()
        home.configure(database=new_database(server.__enter__()))
        request.addfinalizer(lambda: server.__exit__(None, None, None))
    backup(publish_day(home, 1).settings, tmp_path / "backup")
    forget(publish_day(home, 2).settings, ["u1"])
    shutil.rmtree(home.path / "lake")
    (home.path / "ledger.db").unlink(missing_ok=True)

    assert restore(tmp_path / "backup", home.path)
    assert live_day(home) == "1" and not Client(home.path).lookup("u1").user.known
    assert home.rows("SELECT DISTINCT user_id FROM clicks ORDER BY 1") == [("u0",), ("u2",)]
    assert live_day(home.run("publish")) == "2"
    assert Client(home.path).lookup("u0").history == ["C", "B", "B", "A"]

    # Restored elsewhere, it does not take over the original's stores until `adopt` is run.
    is_self_contained = (each_store, ledger) == ("sqlite", "sqlite")
    assert restore(tmp_path / "backup", tmp_path / "elsewhere") == is_self_contained
    assert live_day(home.run("publish")) == "2"
    adopt((elsewhere := Home(tmp_path / "elsewhere")).settings)
    assert live_day(elsewhere) == "1"


def test_a_damaged_or_unrelated_backup_is_rejected(home, tmp_path):
    backup(publish_day(home, 1).settings, tmp_path / "backup")
    with pytest.raises(CoclickError, match="not empty"):
        backup(home.settings, tmp_path / "backup")
    other = publish_day(Home(tmp_path / "other"), 2)
    with pytest.raises(CoclickError, match="other logs"):
        restore(tmp_path / "backup", other.path)
    before = home.stored()
    next(tmp_path.glob("backup/lake/clicks/*/*")).write_bytes(b"PAR1")
    with pytest.raises(CoclickError, match=r"lake/clicks.* is missing or damaged"):
        restore(tmp_path / "backup", home.path)
    assert home.stored() == before
