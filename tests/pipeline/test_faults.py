"""Fault injection: a nightly run is killed, or hits a full disk, a stopped Redis or a second run.

Readers must see only complete releases throughout, and a rerun must match an undisturbed run.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from random import Random

import pytest
import redis

from coclick import Client
from coclick.cli import main
from coclick.errors import Unavailable
from coclick.pipeline import steps
from tests.conftest import LONG_TESTS, QUICK, SMALL_SHOP
from tests.support.homes import Home, march
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.redis_server import redis_server

pytestmark = pytest.mark.slow

STEPS = ["ingest", "check_days", "build", "publish", "audit", "train", "validate", "promote", "tidy"]
KILLS = 63 if LONG_TESTS else len(STEPS)
SETTINGS = {**QUICK, "training__models": ["din"], "gate__margin": 1, "gate__calibration": 1}
SETTINGS |= {"serving__parity_sample": 0, "retention__replaced_hours": 0, "retention__generation_minutes": 0}

# Runs are forked from a process that has done the slow imports once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [__name__, "coclick.feature_repo.publisher", "great_expectations", "coclick.training.trainer"]
)


def run_command(home, environment, seconds, kill_in=None, after=0):
    """`coclick run`, timing each step, and killed once it has spent `after` seconds in step `kill_in`."""
    os.environ |= environment

    def timed_step(name, step, *arguments):
        started, killer = time.perf_counter(), threading.Timer(after - seconds[STEPS.index(name)], kill)
        if name == kill_in:
            killer.start()
        try:
            return step(*arguments)
        finally:
            killer.cancel()
            seconds[STEPS.index(name)] += time.perf_counter() - started

    kill = partial(os.kill, os.getpid(), signal.SIGKILL)
    for name in STEPS:
        setattr(steps, name, partial(timed_step, name, getattr(steps, name)))
    sys.argv = ["coclick", "run", "--home", str(home.path)]
    sys.stderr = (home.path.parent / f"{home.path.name}.err").open("a")
    main()


def start(home, **kill):
    seconds = PROCESSES.Array("d", len(STEPS), lock=False)
    environment = {name: value for name, value in os.environ.items() if name.startswith("COCLICK_")}
    process = PROCESSES.Process(target=run_command, args=(home, environment, seconds), kwargs=kill)
    process.start()
    return process, seconds


def finish(home, **kill):
    process, seconds = start(home, **kill)
    process.join()
    return process.exitcode, dict(zip(STEPS, seconds, strict=True))


def lookup_result(client):
    features = asdict(client.lookup("u1", ["i1", "i2"]))
    return features.pop("release")["day"], repr(features)


def outcome(home):
    state = home.status()
    files = {
        path.parts[0] + path.suffix for path in (file.relative_to(home.path) for file in home.path.glob("*/*/**/*.*"))
    }
    return {
        "tables": home.versions(),
        "answer": lookup_result(Client(home.path)),
        "models": [model["id"] for model in state["release"]["models"].values()],
        "scores": Client(home.path).rank("u1", ["i1", "i2"]).scores,
        "lake files": len(list(home.path.glob("lake/*/*/*"))),
        "keys": len(home.online_keys()),
        "left over": files & {"scratch.parquet", "training.parquet", "releases.tmp"},
    }


class Night:
    """A home whose third day has just been delivered, with some late clicks of the second."""

    def __init__(self, folder):
        self.home = Home(folder / "evening").configure(**SETTINGS)
        replace(SMALL_SHOP, days=3).write(self.home.logs, march(3))
        contents = {path: path.read_bytes() for path in self.home.logs.glob("*/2026-03-0[23].*")}
        for path, content in contents.items():
            if "03-03" in path.name:
                path.unlink()
            elif path.parent.name == "clicks":
                path.write_bytes(b"".join(content.splitlines(keepends=True)[:-50]))
        before = lookup_result(Client(self.home.run(None).path))
        for path, content in contents.items():
            path.write_bytes(content)
        undisturbed = self.home.copy(folder / "undisturbed")
        status, self.seconds = finish(undisturbed)
        assert status == 0
        self.outcome = outcome(undisturbed)
        self.outcome["scores"] = pytest.approx(self.outcome["scores"], abs=1e-5)
        self.valid_results = {before, self.outcome["answer"]}

    @contextmanager
    def concurrent_reader(self, home, may_fail=()):
        client, stop = Client(home.path), threading.Event()

        def read():
            while not stop.wait(0.02):
                with suppress(may_fail):
                    assert lookup_result(client) in self.valid_results and client.rank("u1", ["i1"]).scores

        with ThreadPoolExecutor(1) as threads:
            reading = threads.submit(read)
            try:
                yield
            finally:
                stop.set()
            reading.result()

    def assert_rerun_recovers(self, home, ignore=()):
        assert finish(home)[0] == 0, errors(home)
        actual = outcome(home)
        assert [name for name in actual if actual[name] != self.outcome[name] and name not in ignore] == []


def errors(home):
    return (home.path.parent / f"{home.path.name}.err").read_text()


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return Night(tmp_path_factory.mktemp("night"))


@pytest.mark.parametrize("point", range(KILLS))
def test_a_run_that_is_killed(night, tmp_path, point):
    step = STEPS[point % len(STEPS)]
    after = Random(point).random() * night.seconds[step]
    while True:
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        home = night.home.copy(tmp_path / "home")
        with night.concurrent_reader(home):
            if (status := finish(home, kill_in=step, after=after)[0]) == -signal.SIGKILL:
                return night.assert_rerun_recovers(home)
        assert status == 0, errors(home)
        after /= 2  # the step was quicker this time


def test_two_concurrent_runs(night, tmp_path):
    home = night.home.copy(tmp_path / "home")
    with night.concurrent_reader(home):
        other, _ = start(home)
        night.assert_rerun_recovers(home)
        other.join()
    assert other.exitcode == 0, errors(home)


@pytest.mark.parametrize("free_kb", [0, 100, 400, 800, 1400, 2200, 3000] if LONG_TESTS else [400])
def test_a_disk_that_fills(night, tmp_path, free_kb):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        [require("mount"), "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("a small disk cannot be mounted without root")
    try:
        home = Home(shutil.copytree(night.home.path, disk / "home"))
        (disk / "home.err").symlink_to(tmp_path / "home.err")
        with night.concurrent_reader(home):
            time.sleep(0.5)  # the reader has opened the store
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 1024 * free_kb))
            assert finish(home)[0] == 1
            assert "Traceback" not in errors(home) and "disk" in errors(home).splitlines()[-1], errors(home)
            (disk / "ballast").unlink()
            night.assert_rerun_recovers(home)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_redis_that_stops(night, tmp_path, monkeypatch, is_saved):
    home, port = night.home.copy(tmp_path / "home"), free_port()
    with redis_server(tmp_path, port) as url:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
        steps.publish(home.settings)
        client = redis.Redis.from_url(url)
        if is_saved:
            client.save()
        keys, (run, _) = client.dbsize(), start(home)
        with night.concurrent_reader(home):
            while client.dbsize() == keys:
                assert run.is_alive(), errors(home)
    run.join()
    assert run.exitcode == 1 and f"127.0.0.1:{port}" in errors(home) and "Traceback" not in errors(home)
    with redis_server(tmp_path, port), night.concurrent_reader(home, may_fail=() if is_saved else Unavailable):
        night.assert_rerun_recovers(home, ignore=["keys"])
