"""The DAGs under a real Airflow, beside PostgreSQL, Redis and the server, as docker-compose.yml arranges them.

The tests that take `stack` share its state, and must run in order.
"""

import json
import shutil
import urllib.error
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import psutil
import psycopg
import pytest
import redis

from coclick.storage.lake import Lake
from tests.conftest import LONG_TESTS, QUICK, SMALL_SHOP
from tests.support.homes import Home
from tests.support.stack import Stack
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SETTINGS = {**QUICK, "training__models": ["dnn"], "logs__grace_minutes": 0}
DOWNSTREAM_DAG = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG("downstream", schedule=[Asset("coclick_release")]):
    EmptyOperator(task_id="follow")
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory, webhook):
    home = Home(tmp_path_factory.mktemp("home")).configure(
        **SETTINGS,
        airflow__schedule="0 0 * * *",
        airflow__deadline_hours=25,
        airflow__poll_seconds=10,
        airflow__retry_minutes=0.05,
        airflow__webhook=f"http://127.0.0.1:{webhook.server_port}",
    )
    with Stack(home, tmp_path_factory.mktemp("stack")) as stack:
        (home.path / "airflow/dags").mkdir(parents=True)
        (home.path / "airflow/dags/downstream.py").write_text(DOWNSTREAM_DAG)
        stack.up()
        ((key,),) = wait_until(lambda: stack.rows("SELECT min(partition_key) FROM dag_run HAVING count(*) > 0"))
        stack.last_night, stack.delivered = datetime.fromisoformat(key).date(), []
        stack.source = tmp_path_factory.mktemp("source")
        replace(SMALL_SHOP, pages_per_day=600, days=11).write(stack.source, stack.last_night)
        yield stack


def deliver(stack, days):
    for file in [path for day in days for path in stack.source.glob(f"*/{day}.*")]:
        name = file.relative_to(stack.source)
        stack.home.write(name.with_suffix(".tmp"), file.read_bytes()).rename(stack.home.logs / name)
    stack.delivered += days


def wait_for(stack, query):
    tasks = "SELECT run_id, task_id, state FROM task_instance WHERE state <> 'success'"
    return wait_until(lambda: stack.rows(query), 400, lambda: stack.rows(tasks))


def wait_for_retraining(stack):
    ended = f"count(*) FILTER (WHERE dag_id = 'coclick_retrain' AND state = 'success') = {len(stack.delivered)}"
    assert wait_for(stack, f"SELECT {ended} FROM dag_run HAVING {ended} OR bool_or(state = 'failed')") == [(True,)]


def backfill(stack, count, *options):
    """Deliver and backfill the days before the earliest so far, and return the last of them."""
    last = min([stack.last_night, *stack.delivered]) - timedelta(days=1)
    deliver(stack, [last - timedelta(days=back) for back in range(count)])
    dates = ["--from-date", str(min(stack.delivered)), "--to-date", f"{last}T23:59"]
    stack.coclick("airflow", "backfill", "create", "--dag-id", "coclick_ingest", *dates, *options)
    wait_for_retraining(stack)
    return last


def live(stack):
    return json.loads(stack.coclick("status", "--json"))["release"]


def assert_tables_match_a_cli_run(stack, folder):
    shutil.copytree(stack.home.logs, folder / "logs")
    tables = Lake(Home(folder).configure(**SETTINGS).run().settings).partitions
    expected = {(table, day, part.version) for table in tables for day, part in tables[table].items()}
    assert set(stack.rows('SELECT "table", day, version FROM partitions', "coclick")) ^ expected == set()


def test_last_nights_run_waits_for_its_logs_without_a_worker(stack):
    wait_for(stack, "SELECT 1 FROM task_instance WHERE task_id = 'wait_for_logs' AND state = 'up_for_reschedule'")
    ((kind, starts),) = stack.rows("SELECT run_type, run_after FROM dag_run")
    assert (kind, starts.astimezone(UTC).date()) == ("scheduled", stack.last_night + timedelta(days=1))


def test_a_backfill_in_parallel_retrains_once(stack):
    last = backfill(stack, 5 if LONG_TESTS else 2, "--max-active-runs", "5")
    assert stack.rows("SELECT day FROM training_runs", "coclick") == [(last,)]
    assert live(stack)["day"] == str(last)


def test_the_scheduler_takes_the_night_from_logs_to_the_server(stack, tmp_path):
    deliver(stack, [day := stack.last_night])
    wait_for_retraining(stack)
    assert_tables_match_a_cli_run(stack, tmp_path)

    events = [
        extra for (extra,) in stack.rows(f"SELECT extra FROM asset_event WHERE partition_key = '{day}' ORDER BY id")
    ]
    assert (events[0]["pages"], events[1]["day"]) == (600, str(day)) and events[-1]["verdict"]["auc"] > 0.5
    request = {"user": "u1", "items": ["i1", "i2"]}
    ranked = stack.post("8000", "/v1/rank", request, stack.secrets["server"])
    assert stack.is_healthy("server")
    assert (ranked["release"]["day"], len(ranked["scores"])) == (str(day), 2)
    wait_for(stack, "SELECT 1 FROM dag_run WHERE dag_id = 'downstream' AND state = 'success'")


def test_a_backfill_of_earlier_days_never_releases_an_older_day(stack, tmp_path):
    trained = len(stack.rows("SELECT id FROM training_runs", "coclick"))
    backfill(stack, 5, "--run-backwards")
    assert_tables_match_a_cli_run(stack, tmp_path)
    released = [day for (day,) in stack.rows("SELECT manifest ->> 'day' FROM releases ORDER BY released_at", "coclick")]
    assert released == sorted(released) and len(stack.rows("SELECT id FROM training_runs", "coclick")) <= trained + 1


def test_a_transient_failure_is_retried_and_a_bad_day_alerts_without_retry(stack, webhook):
    day = date.fromisoformat(min(stack.home.logs.glob("clicks/*")).stem) - timedelta(days=1)
    stack.home.write(f"clicks/{day}.csv", "request_id,user_id,event_time,item_id\n")
    before = live(stack), stack.rows("SELECT count(*) FROM asset_event")
    stack.execute("ALTER DATABASE coclick ALLOW_CONNECTIONS false")
    stack.coclick("airflow", "dags", "trigger", "coclick_ingest", "-r", "bad", "--conf", json.dumps({"day": str(day)}))
    wait_for(stack, "SELECT 1 FROM task_instance WHERE run_id = 'bad' AND (state = 'up_for_retry' OR try_number > 1)")
    stack.execute("ALTER DATABASE coclick ALLOW_CONNECTIONS true")
    wait_for(stack, "SELECT 1 FROM dag_run WHERE run_id = 'bad' AND state IN ('failed', 'success')")

    last_tries = "SELECT DISTINCT ON (task_id) task_id, state, try_number > 1 FROM task_instance WHERE run_id = 'bad'"
    tasks = stack.rows(f"{last_tries} ORDER BY task_id, try_number DESC")
    assert tasks.pop(1) == ("earlier_days", "skipped", False)
    assert tasks == [("check", "failed", False), ("ingest", "success", False), ("wait_for_logs", "success", True)]
    assert (live(stack), stack.rows("SELECT count(*) FROM asset_event")) == before
    (message,) = wait_until(lambda: [text for text in webhook.messages if "failed in run" in text], 20)
    assert f"coclick_ingest.check failed in run bad: {day} failed its checks: it has no clicks" in message
    (path,) = stack.home.path.glob("airflow/logs/dag_id=coclick_ingest/run_id=bad/task_id=check/*.log")
    events = [json.loads(line)["event"] for line in path.read_text().splitlines()]
    assert len(events) < 20 and "failed its checks" in "".join(events[-6:]), events


def test_the_days_before_one_that_fails_go_live(stack):
    """A new home's first night, with the days before it in the logs."""
    for name in ("lake", "releases"):
        shutil.rmtree(stack.home.path / name)
    with psycopg.connect(stack.postgres, dbname="coclick") as ledger:
        ledger.execute("TRUNCATE partitions, deliveries, checks, feature_checks, training_runs, generations, releases")
    redis.Redis("127.0.0.1", stack.ports["6379"], password=stack.secrets["redis"]).flushall()
    min(stack.home.logs.glob("clicks/*")).unlink()
    stack.home.write(f"clicks/{stack.last_night}.csv", "request_id,user_id,event_time,item_id\n")
    day = json.dumps({"day": str(stack.last_night)})
    stack.coclick("airflow", "dags", "trigger", "coclick_ingest", "-r", "first", "--conf", day)
    wait_until(lambda: stack.rows("SELECT 1 FROM releases", "coclick"))
    assert live(stack)["day"] == str(stack.last_night - timedelta(days=1))
    assert stack.rows("SELECT state FROM dag_run WHERE run_id = 'first'") == [("failed",)]


def test_airflow_opens_one_port_requires_a_password_logs_no_secret_and_stops_cleanly(stack):
    airflow = psutil.Process(stack.processes["airflow"].pid)
    children = airflow.children(recursive=True)
    pids = {process.pid for process in children}
    listening = {sock.laddr for sock in psutil.net_connections() if sock.pid in pids and sock.status == "LISTEN"}
    assert listening == {("127.0.0.1", int(stack.ports["8080"]))}
    assert "running already" in stack.exec("airflow", "coclick", "airflow").stderr

    password = json.loads((stack.home.path / "airflow/passwords.json").read_text())["admin"]
    assert stack.post("8080", "/auth/token", {"username": "admin", "password": password})["access_token"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        stack.post("8080", "/api/v2/pools", {"name": "mine", "slots": 1})
    logs = "".join(path.read_text() for folder in (stack.home.path, stack.folder) for path in folder.rglob("*.log"))
    secrets = [password, *stack.secrets.values()]
    assert [secret for secret in secrets if secret in logs] == []

    airflow.terminate()
    assert stack.processes["airflow"].wait(30) == 0
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []
