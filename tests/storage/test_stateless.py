"""No shared disk: PostgreSQL, S3 and Redis, and a new folder for each step."""

import io
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import psycopg
import pyarrow.parquet as pq
import pytest
import redis

from coclick import Client, CoclickError
from coclick.errors import Unavailable
from coclick.maintenance.adoption import adopt
from coclick.maintenance.backup import backup, restore
from coclick.maintenance.user_deletion import forget
from coclick.online.stores.redis import RedisFeatures
from coclick.pipeline.plan import Plan
from coclick.pipeline.single_step import run_step
from coclick.release.manifest import live_release
from coclick.storage.lake import Lake
from coclick.storage.ledger import Ledger
from coclick.storage.locks import exclusive, in_progress, wait_until_finished
from coclick.storage.records import Fact
from coclick.training.trainer import Trainer
from coclick.utils import object_storage
from coclick.utils.mirror import Mirror
from tests.conftest import QUICK, SMALL_SHOP
from tests.storage.test_object_storage import contents
from tests.support.homes import PROGRAMS, Home, march
from tests.support.postgres_server import new_database, postgres_server
from tests.support.stateless import NIGHT, StatelessHome

pytestmark = pytest.mark.slow

SETTINGS = {**QUICK, "training__models": ["dnn"], "gate__margin": 1, "serving__parity_sample": 1}
FEATURES = NIGHT[: NIGHT.index("evaluate")]


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as url:
        yield url


@pytest.fixture
def stateless(tmp_path, postgres, s3, redis_url):
    redis.Redis.from_url(redis_url).flushall()
    return StatelessHome(tmp_path / "disks", new_database(postgres), s3, redis_url, **SETTINGS)


@pytest.fixture
def small(stateless, home):
    """Two tiny days, of which the first is live."""
    for day in (1, 2):
        home.write_day(day)
    stateless.deliver(home.logs)
    stateless.run(march(1), FEATURES)
    return stateless


@pytest.fixture
def fetched(monkeypatch):
    urls, download = [], object_storage.download
    for module in ("object_storage", "mirror"):
        monkeypatch.setattr(
            f"coclick.utils.{module}.download", lambda url, path: (urls.append(url), download(url, path))
        )
    return urls


def end_lock_sessions(database):
    with psycopg.connect(database) as connection:
        connection.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'")


def test_nights_on_empty_disks_give_the_tables_and_scores_of_one_disk(stateless, home, tmp_path, monkeypatch, fetched):
    replace(SMALL_SHOP, days=4).write(source := tmp_path / "source", march(4))
    home.configure(**SETTINGS)
    stateless.values["training__checkpoint_minutes"] = 0
    at, save = datetime(2026, 3, 5, 12, tzinfo=UTC), Trainer._save_checkpoint
    for day, pattern in {3: "*/*[!4].csv", 4: "*/*4.csv"}.items():
        stateless.deliver(source, pattern)
        for path in source.glob(pattern):
            home.write(path.relative_to(source), path.read_bytes())
        home.run(None)
        stateless.run(march(day), FEATURES)
        with monkeypatch.context() as killed:
            killed.setattr(Trainer, "_save_checkpoint", lambda self: (save(self), 1 / 0))
            assert stateless.step("train")["status"] == "crashed"
        uploaded = object_storage.list_objects(f"{stateless.bucket}/lake/_home/training")
        assert {name.rpartition(".")[2] for name in uploaded} == {"json"}
        fetched.clear()
        stateless.run(march(day), NIGHT[len(FEATURES) :])
        assert sum(url.endswith("checkpoint.safetensors") for url in fetched) == 1
        assert not [url for url in fetched if re.search("/lake/(clicks|page_views|edges)/", url)]
        assert stateless.disk().versions() == home.versions()
        clients = Client(stateless.disk().path), Client(home.path)
        rankings = [client.rank("u1", ["i1", "i2"], model="dnn", at=at) for client in clients]
        assert rankings[0].scores == rankings[1].scores
        for client in clients:
            client.flush()
    state = stateless.disk().status()
    assert [run["fresh_because"] for run in state["training"]] == [None] and state["parity"][0]["lookups"] + state[
        "parity"
    ][0]["waiting"] == 1
    assert not Plan(stateless.disk().settings).preview()

    # A server with two variables and no file.
    for name, value in {
        "ONLINE_STORE": stateless.stores["online_store"],
        "STORAGE__RELEASES": f"{stateless.bucket}/releases",
    }.items():
        monkeypatch.setenv(f"COCLICK_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(source)
    fetched.clear()
    assert Client().rank("u1", ["i1", "i2"], model="dnn", at=at).scores == rankings[0].scores
    assert len(fetched) == len(state["release"]["files"]) and not [url for url in fetched if "optimiser" in url]

    def objects_naming(user):
        texts = {
            name: str(pq.read_table(io.BytesIO(content)).to_pylist() if name.endswith(".parquet") else content)
            for name, content in contents(stateless.bucket).items()
        }
        return [name for name, text in texts.items() if re.search(f"['\"]{user}['\"]", text) and "logs/" not in name]

    assert any("_home/served" in name for name in objects_naming("u1"))
    forget(stateless.disk().settings, ["u1"])
    assert objects_naming("u1") == []


def test_a_launchers_job_needs_only_the_bucket(stateless, tmp_path):
    replace(SMALL_SHOP, days=2).write(tmp_path / "source", march(2))
    stateless.deliver(tmp_path / "source")
    job = ["env", "-C", "/", sys.executable, "-m", "coclick.training", "{samples_url}", "{model_url}"]
    stateless.values["training__launcher"] = job
    assert stateless.run(march(2))["validate"]["auc"] > 0.5


def test_a_lock_excludes_other_hosts_until_its_holder_dies(stateless):
    code = (
        "from coclick.settings import Settings; from coclick.storage.locks import exclusive\n"
        "with exclusive(Settings.load(), 'build'): print(flush=True); input()"
    )

    def take():
        with exclusive(stateless.disk().settings, "build"):
            return True

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": stateless.disk().path}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder, ThreadPoolExecutor() as threads:
        holder.stdout.readline()
        with in_progress(stateless.disk().settings, "backfill"):
            waiting = [threads.submit(take), threads.submit(wait_until_finished, stateless.disk().settings, "backfill")]
            with pytest.raises(TimeoutError):
                waiting[0].result(0.5)
            holder.kill()
            assert waiting[0].result(10) and not waiting[1].done()
        waiting[1].result(10)


def test_a_holder_that_has_lost_its_lock_commits_nothing(stateless):
    ledger = Ledger(settings := stateless.disk().settings)
    with exclusive(settings, "build"):
        ledger.save(Fact(name="a", value="held"))
        end_lock_sessions(stateless.stores["database"])
        for _ in range(2):
            with pytest.raises(Unavailable):
                ledger.save(Fact(name="a", value="lost"))
    assert [fact.value for fact in ledger.all(Fact, Fact.name == "a")] == ["held"]


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_a_publisher_that_has_lost_its_lock_moves_no_pointer(small, monkeypatch, is_confirmed):
    """It stalls before or after its last look at the lock, while another worker takes that."""
    small.run(march(2), NIGHT[: NIGHT.index("publish")])
    before, write_pointer = live_release(small.disk().settings), RedisFeatures.write_pointer

    def stall(self, pointer, generation, rows, confirm):
        def lose_the_lock():
            confirm() if is_confirmed else None
            end_lock_sessions(small.stores["database"])
            with ThreadPoolExecutor() as threads:
                assert threads.submit(small.step, "rollback_target").result()["status"] == "failed"
            None if is_confirmed else confirm()

        return write_pointer(self, pointer, generation, rows, lose_the_lock)

    with monkeypatch.context() as outage:
        outage.setattr(RedisFeatures, "write_pointer", stall)
        assert small.step("publish")["status"] == "unavailable"
    assert live_release(small.disk().settings) == before
    assert small.step("publish")["result"]["day"] == "2026-03-02"


def test_a_killed_steps_uploads_are_removed_and_a_rollback_is_made_once(small, monkeypatch):
    upload = Mirror.upload
    with monkeypatch.context() as killed:
        killed.setattr(Mirror, "upload", lambda self, paths: (upload(self, paths), "/_home" in self.url or 1 / 0))
        small.run(march(2), ["check"])
        assert small.step("behaviour", march(2))["status"] == "crashed"
    small.values["retention__replaced_hours"] = 0
    small.run(march(2), FEATURES)
    stored = {name for name in object_storage.list_objects(f"{small.bucket}/lake") if not name.startswith("_home")}
    assert stored == Lake(small.disk().settings).files()

    target = small.step("rollback_target")["result"]["id"]
    first, second = (small.step("rollback", release=target)["result"] for _ in range(2))
    assert first == second and first["day"] == "2026-03-01"


def test_a_home_on_a_disk_becomes_stateless_with_one_run(stateless, home):
    home.configure(**stateless.stores).write_day(1)
    home.run("publish").write_day(2)
    home.run("publish")
    stateless.deliver(home.logs)
    assert "belongs to the home at" in stateless.step("ingest", march(2))["error"]
    home.configure(**stateless.stores, **stateless.values).run("publish")
    assert stateless.step("rollback")["result"]["day"] == "2026-03-01"
    assert stateless.disk().rows("SELECT count(*) FROM samples") == [(18,)]
    assert "_home/data_docs/2026-03-01.logs.html" in object_storage.list_objects(f"{stateless.bucket}/lake")


def test_another_home_or_a_copy_of_the_database_is_refused_until_it_adopts(small, postgres, tmp_path):
    with pytest.raises(CoclickError, match=r"is stored in s3://.*/lake"):
        small.disk(storage__lake=f"{small.bucket}/other").status()
    with psycopg.connect(postgres, autocommit=True) as connection:
        name = small.stores["database"].rpartition("/")[2]
        connection.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        connection.execute(f"CREATE DATABASE copy TEMPLATE {name}")
    copy = small.disk(database=f"{postgres.rpartition('/')[0]}/copy")
    assert "This is a copy" in run_step("tidy", copy.path)["error"]

    backup(small.disk().settings, tmp_path / "backup")
    assert not restore(tmp_path / "backup", tmp_path / "restored")
    assert small.step("reconcile")["status"] == "done"
    adopt(copy.settings)
    assert run_step("tidy", copy.path)["status"] == "done"
    assert "belongs to another home" in small.step("tidy")["error"]


def test_a_step_that_is_sent_its_home_refuses_to_store_on_its_disk(stateless, tmp_path):
    def step(home, *arguments):
        files = json.dumps({"coclick.toml": (home.path / "coclick.toml").read_text()})
        environment = os.environ | {"COCLICK_HOME_FILES": files}
        process = subprocess.run([PROGRAMS / "coclick", "step", *arguments], env=environment, capture_output=True)
        return process.returncode, json.loads(process.stdout)

    code, outcome = step(Home(tmp_path / "plain"), "ingest")
    assert (code, outcome["status"]) == (1, "failed") and "would be lost" in outcome["error"]
    code, outcome = step(stateless.disk(database="postgresql://127.0.0.1:1/shop"), "ingest", "--day", "2026-03-01")
    assert (code, outcome["status"], outcome["day"]) == (75, "unavailable", "2026-03-01")
