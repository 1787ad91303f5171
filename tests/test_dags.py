"""The DAGs under a real Airflow: its API server, DAG processor and scheduler, on loopback."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime, timedelta
from importlib.resources import files

import pytest

from tests.conftest import QUICK, SMALL_SHOP
from tests.homes import PROGRAMS, Home, march

DAGS = ("coclick_ingest", "coclick_features", "coclick_retrain")


class Airflow:
    def __init__(self, folder, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.home, self.servers = folder, home, []
        self.environment = os.environ | {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(folder),
            "COCLICK_HOME": str(home.path),
            "AIRFLOW__CORE__DAGS_FOLDER": str(files("coclick") / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{self.port}",
        }

    def call(self, *arguments):
        done = subprocess.run(["airflow", *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, *arguments):
        with (self.folder / f"{arguments[0]}.log").open("w") as log:
            options = {"env": self.environment, "stdout": log, "stderr": log, "start_new_session": True}
            self.servers.append(subprocess.Popen(["airflow", *arguments], **options))

    def rows(self, query):
        with closing(sqlite3.connect(self.folder / "airflow.db", timeout=30)) as database:
            return database.execute(query).fetchall()

    def wait_for(self, query, seconds=300):
        deadline = time.monotonic() + seconds
        while not (rows := self.rows(query)):
            assert time.monotonic() < deadline, self.rows("SELECT run_id, task_id, state FROM task_instance")
            time.sleep(1)
        return rows

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("airflow"), Home(tmp_path_factory.mktemp("home")).configure(**QUICK))
    try:
        airflow.call("db", "migrate")
        airflow.start("api-server")
        airflow.start("dag-processor")
        airflow.wait_for(f"SELECT 1 FROM dag WHERE dag_id IN {DAGS} GROUP BY '' HAVING count(*) = 3", 120)
        while not airflow.is_listening():
            assert airflow.servers[0].poll() is None
            time.sleep(0.5)
        airflow.start("scheduler", "--skip-serve-logs")
        yield airflow
    finally:
        for server in airflow.servers:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def test_parsing_imports_nothing_slow(home):
    script = """
import sys
import coclick.dags.ingest, coclick.dags.features, coclick.dags.retrain
print({"torch", "feast", "duckdb", "great_expectations"} & set(sys.modules))"""
    environment = os.environ | {"AIRFLOW_HOME": str(home.path / "airflow"), "COCLICK_HOME": str(home.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).endswith("set()\n")


def test_the_nightly_run_is_for_the_day_before(airflow):
    query = "SELECT next_dagrun_create_after, next_dagrun_partition_key FROM dag WHERE dag_id = 'coclick_ingest'"
    ((starts, day),) = airflow.rows(query)
    assert datetime.fromisoformat(starts) - datetime.fromisoformat(day) == timedelta(days=1, minutes=61)


def test_a_day_goes_through_all_three_dags(airflow, live_shop):
    SMALL_SHOP.write(airflow.home.logs, march(4))
    airflow.call("dags", "trigger", "coclick_ingest", "--conf", '{"day": "2026-03-04"}')
    ended = "SELECT 1 FROM dag_run WHERE dag_id = 'coclick_retrain' AND state = 'success'"
    airflow.wait_for(f"{ended} OR state = 'failed' AND run_type <> 'scheduled'")

    runs = airflow.rows("SELECT dag_id, partition_key, state FROM dag_run WHERE run_type <> 'scheduled' ORDER BY id")
    assert [(dag, state) for dag, _, state in runs] == [(dag, "success") for dag in DAGS]
    assert [day for _, day, _ in runs[1:]] == ["2026-03-04"] * 2
    assert airflow.home.versions() == live_shop.versions()
    release = airflow.home.status()["release"]
    assert (release["day"], set(release["models"])) == ("2026-03-04", {"gin", "dcin"})


def test_a_bad_day_fails_its_task_at_once_and_starts_nothing(airflow):
    airflow.home.write_day(5)
    before = airflow.home.status()["release"], airflow.rows("SELECT count(*) FROM asset_event")
    airflow.call("dags", "trigger", "coclick_ingest", "--run-id", "bad", "--conf", '{"day": "2026-03-05"}')
    airflow.wait_for("SELECT 1 FROM dag_run WHERE run_id = 'bad' AND state IN ('failed', 'success')")

    tasks = airflow.rows("SELECT task_id, state, try_number FROM task_instance WHERE run_id = 'bad' ORDER BY 1")
    assert tasks == [("check", "failed", 1), ("ingest", "success", 1)]
    assert (airflow.home.status()["release"], airflow.rows("SELECT count(*) FROM asset_event")) == before
