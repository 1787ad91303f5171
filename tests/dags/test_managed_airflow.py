"""The DAGs under a real Airflow 3.0 that has no Coclick, each task on an empty disk, with PostgreSQL, S3 and Redis."""

import json
import os
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

import psutil
import psycopg
import pytest
import redis

from coclick import Client
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import PROGRAMS
from tests.support.old_airflow import OldAirflow
from tests.support.postgres_server import new_database, postgres_server
from tests.support.stateless import StatelessHome
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SETTINGS = {**QUICK, "training__models": ["dnn"], "logs__grace_minutes": 0}
DAG_FILE = """
from coclick_airflow import Command, load

load(
    {home!r},
    runner=Command({command!r}, empty_disk=True),
    connections={{"database": "ledger", "online_store": "store", "aws": "bucket"}},
)
"""


@pytest.fixture
def url():
    with postgres_server() as url:
        yield url


def disturb(stateless, stop, events):
    """Kill some steps at a random moment, and start a second worker on some others."""
    random, seen, twins = Random(0), set(), []
    while not stop.wait(0.5):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                command = process.cmdline()
                if command[2:3] != ["step"] or process in seen or "--home" in command or "rollback" in command:
                    continue
                seen.add(process)
                if (draw := random.random()) < 0.2 and not stop.wait(random.uniform(2, 9)):
                    process.kill()
                    events.append("killed")
                elif draw > 0.85:
                    twins.append(
                        subprocess.Popen([*command, "--home", stateless.disk().path], stdout=subprocess.DEVNULL)
                    )
                    events.append("doubled")
    for twin in twins:
        twin.wait()


def test_three_nights_a_backfill_and_a_rollback(home, tmp_path, s3, redis_url, url, request):
    redis.Redis.from_url(redis_url).flushall()
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=back) for back in (5, 4, 3, 2, 1)]
    replace(SMALL_SHOP, pages_per_day=600, days=5).write(home.logs, days[-1])
    options = {"schedule": "0 0 * * *", "deadline_hours": 25, "poll_seconds": 10, "retry_minutes": 0.02, "retries": 5}
    options = {f"airflow__{name}": value for name, value in options.items()}
    stateless = StatelessHome(tmp_path / "disks", new_database(url), s3, redis_url, **SETTINGS, **options)
    aws = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    metadata = new_database(url)
    airflow = OldAirflow(
        tmp_path / "airflow",
        DAG_FILE.format(home=str(home.configure(**stateless.values).path), command=str(PROGRAMS / "coclick")),
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=metadata.replace("postgresql", "postgresql+psycopg2", 1),
        AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION="true",
        AIRFLOW_CONN_LEDGER=stateless.stores["database"],
        AIRFLOW_CONN_STORE=redis_url,
        AIRFLOW_CONN_BUCKET=json.dumps({"conn_type": "aws", "login": "testing", "password": "testing", "extra": aws}),
    )
    del airflow.environment["AWS_ACCESS_KEY_ID"], airflow.environment["AWS_SECRET_ACCESS_KEY"]

    def rows(query):
        with psycopg.connect(metadata) as connection:
            return connection.execute(query).fetchall()

    def wait_for(dag, runs):
        def has_ended():
            assert not rows("SELECT dag_id, run_id, task_id FROM task_instance WHERE state = 'failed'")
            return len(rows(f"SELECT 1 FROM dag_run WHERE dag_id = 'coclick_{dag}' AND state = 'success'")) >= runs

        wait_until(
            has_ended, 900, lambda: rows("SELECT run_id, task_id, state FROM task_instance WHERE state <> 'success'")
        )

    def deliver(*delivered):
        for day in delivered:
            stateless.deliver(home.logs, f"*/{day}.*")

    def live_day():
        return Client(stateless.disk().path).lookup("u1").release.day

    stop, events = threading.Event(), []
    (disturbing := threading.Thread(target=disturb, args=(stateless, stop, events))).start()
    request.addfinalizer(stop.set)
    with airflow:
        airflow.start()
        wait_until(lambda: len(rows("SELECT 1 FROM dag")) == 5, 120, lambda: rows("SELECT * FROM import_error"))
        for pattern in ("items/*", "users/*"):
            stateless.deliver(home.logs, pattern)
        deliver(days[2])
        airflow.call("dags", "unpause", "--treat-dag-id-as-regex", "--yes", "coclick_.*")
        # Last night's scheduled run waits for its logs meanwhile.
        for number, day in enumerate(days[2:], 1):
            deliver(day)
            if day != days[-1]:
                airflow.call("dags", "trigger", "coclick_ingest", "--conf", json.dumps({"day": str(day)}))
            wait_for("retrain", number)
            assert live_day() == str(day)
        assert rows("SELECT run_type FROM dag_run WHERE dag_id = 'coclick_ingest' ORDER BY end_date DESC")[0] == (
            "scheduled",
        )

        airflow.call("dags", "trigger", "coclick_rollback")
        wait_for("rollback", 1)
        assert live_day() == str(days[-2])

        deliver(*days[:2])
        airflow.call(
            "backfill",
            "create",
            "--dag-id",
            "coclick_ingest",
            "--from-date",
            str(days[0]),
            "--to-date",
            f"{days[1]}T23:59",
        )
        wait_for("ingest", 5)
        busy = "SELECT 1 FROM dag_run WHERE state <> 'success' UNION SELECT 1 FROM asset_dag_run_queue"
        wait_until(lambda: not rows(busy), 900)
        stop.set()
        disturbing.join()
    assert events.count("killed") > 2 and events.count("doubled") > 2, events
    assert stateless.disk().versions() == home.configure(**SETTINGS).run().versions()
    assert live_day() == str(days[-1])
