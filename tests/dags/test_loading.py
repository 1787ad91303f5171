"""Loading the DAGs, and the runners that need neither a scheduler nor a real cluster."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from coclick.dags import Docker
from coclick.dags.options import Options
from coclick.dags.runners import Step
from coclick.pipeline.local_airflow import DAG_FILE, LocalAirflow
from tests.support.homes import PROGRAMS, Home
from tests.support.kubernetes_api import kubernetes_api
from tests.support.old_airflow import ROOT, OldAirflow

pytestmark = pytest.mark.slow

KINDS = ("ingest", "features", "retrain", "release", "rollback")
UNREACHABLE = {
    "database": "postgresql://127.0.0.1:1/shop",
    "online_store": "redis://127.0.0.1:1",
    "storage__lake": "memory://lake",
    "storage__releases": "memory://releases",
}


def python(home, script, **variables):
    environment = os.environ | {"AIRFLOW_HOME": str(home.path / "airflow")} | variables
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_the_dag_file_applies_the_settings_and_imports_nothing_slow(home):
    home.configure(
        airflow__retries=5, airflow__training_queue="gpu", airflow__training_pool="gpus", airflow__emails=["a@b.test"]
    )
    script = f"""{DAG_FILE.format(home=str(home.path))}
import sys
assert not {{"torch", "feast", "duckdb", "great_expectations"}} & set(sys.modules)
assert ingest.timetable.expression == "1 1 * * *"
tasks = [task for dag in (ingest, features, retrain) for task in dag.tasks]
assert all(task.doc_md and task.execution_timeout and (task.retries, task.email) == (5, ["a@b.test"]) for task in tasks)
print(*(task.task_id for task in tasks if (task.queue, task.pool) == ("gpu", "gpus")))"""
    assert python(home, script).endswith("train_gin train_dcin\n")


def test_the_packages_folder_is_a_dag_folder(home):
    script = f"""
from airflow.dag_processing.dagbag import DagBag
bag = DagBag({str(ROOT / "dags")!r})
print(bag.import_errors, *sorted(bag.dag_ids))"""
    expected = " ".join(["{}", *sorted(f"coclick_{kind}" for kind in KINDS)])
    assert python(home, script, COCLICK_HOME=str(home.path)).endswith(expected + "\n")


def test_the_dags_read_the_settings_as_coclick_does(home, monkeypatch):
    home.configure(
        training__variants__wide__model="gin", serving__model="wide", airflow__retries=1, timezone="Asia/Tokyo"
    )
    monkeypatch.setenv("COCLICK_TRAINING__MODELS", '["dnn"]')
    monkeypatch.setenv("COCLICK_LOGS__GRACE_MINUTES", "5")
    monkeypatch.setenv("COCLICK_AIRFLOW", '{"poll_seconds": 11}')
    monkeypatch.setenv("COCLICK_EXTRA_SETTINGS", str(home.write("extra.json", '{"airflow": {"webhook": "http://a"}}')))
    options, settings = Options.read(home.path), home.settings
    assert (options.airflow, options.timezone, options.grace_minutes) == (settings.airflow, settings.timezone, 5)
    assert options.models == settings.trained_models == ["dnn", "wide"]


def test_a_missing_day_is_accepted_through_a_parameter_and_another_environment(home):
    for day in (1, 3):
        home.write_day(day)
    (folder := home.path / "airflow/dags").mkdir(parents=True)
    (folder / "shop.py").write_text(
        f"# Airflow\nfrom coclick.dags import load\nload({str(home.path)!r}, runner={str(PROGRAMS / 'coclick')!r})"
    )
    conf = json.dumps({"day": "2026-03-02", "accept": (reason := "{{ an }} $(outage)")})
    for arguments in (["db", "migrate"], ["dags", "test", "coclick_ingest", "--conf", conf]):
        assert LocalAirflow(home.settings, "127.0.0.1", 1).call(*arguments) == 0
    assert [day["accepted_because"] for day in home.status()["days"]] == [None, reason, None]
    with closing(sqlite3.connect(home.path / "airflow/airflow.db")) as database:
        assert database.execute("SELECT partition_key FROM asset_event").fetchall() == [("2026-03-03",)]


def test_two_homes_load_on_airflow_3_0_with_nothing_of_coclick(home, tmp_path):
    other = Home(tmp_path / "other").configure(training__models=["dnn"])
    dag_file = f"from coclick_airflow import load\nload({str(home.path)!r})\nload({str(other.path)!r}, 'b', 'coclick')"
    printed = OldAirflow(tmp_path / "airflow", dag_file).run(
        "-c",
        f"""
import importlib.util
from airflow.models.dagbag import DagBag
assert not importlib.util.find_spec("coclick")
bag = DagBag()
assert "train_dnn" in bag.dags["b_retrain"].task_ids and "train_gin" in bag.dags["coclick_retrain"].task_ids
try:
    importlib.import_module("coclick_airflow").load({str(other.path)!r})
except ValueError as error:
    print(error, bag.import_errors, *sorted(bag.dag_ids))""",
    )
    ids = sorted(f"{name}_{kind}" for name in ("b", "coclick") for kind in KINDS)
    assert printed.endswith(" ".join(["Give each its own name=. {}", *ids]) + "\n")


def test_docker_gets_the_home_and_its_secrets_in_variables_and_a_gpu_for_training(home, tmp_path, monkeypatch):
    """No engine runs here, so `docker` is a script that notes its arguments and runs what follows the image."""
    (docker := tmp_path / "docker").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/called\nuntil [ "$1" = shop ]; do shift; done\nshift\nexec "$@"'
    )
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [tmp_path, PROGRAMS, os.environ["PATH"]])))
    secrets = {"COCLICK_DATABASE": "postgresql://me:s3cret@127.0.0.1:2/shop"}
    outcome = Docker("shop", gpus=1).run(Step("train", home.configure(**UNREACHABLE).path, {"model": "gin"}, secrets))
    assert outcome["status"] == "unavailable" and "127.0.0.1:2" in outcome["error"]
    called = (tmp_path / "called").read_text()
    assert "--gpus=1 shop coclick step train --model=gin" in called and "s3cret" not in called


def test_a_pod_gets_a_gpu_for_training_and_its_outcome_is_read(home, tmp_path):
    """Airflow 3.0's real KubernetesPodOperator, against a stand-in for the API."""
    dag_file = f"""
from coclick_airflow import Kubernetes, load
runner = Kubernetes("shop", gpus=2, training={{"node_selector": {{"pool": "gpu"}}}}, namespace="ml",
    config_file={str(tmp_path / "config")!r}, in_cluster=False, kubernetes_conn_id=None)
load({str(home.path)!r}, runner=runner, connections={{"database": "ledger"}})"""
    home.configure(**UNREACHABLE, airflow__retries=0, training__models=["dnn"])
    ledger = {
        "conn_type": "postgres",
        "host": "127.0.0.1",
        "port": 2,
        "login": "me",
        "password": "$(a)@",
        "schema": "s",
    }
    airflow = OldAirflow(tmp_path / "airflow", dag_file, AIRFLOW_CONN_LEDGER=json.dumps(ledger))
    airflow.call("db", "migrate")
    with kubernetes_api(tmp_path / "config") as pods, pytest.raises(AssertionError) as failed:
        airflow.call("dags", "test", "coclick_retrain", "--mark-success-pattern", "wait_for_backfill")
    assert "The ledger in PostgreSQL at 127.0.0.1:2/s cannot be used" in str(failed.value)
    specs = {pod["spec"]["containers"][0]["args"][1]: pod["spec"] for pod in pods}
    limits = {name: spec["containers"][0].get("resources", {}).get("limits") for name, spec in specs.items()}
    assert limits == {"evaluate": None, "train": {"nvidia.com/gpu": "2"}}
    assert specs["train"]["nodeSelector"] == {"pool": "gpu"}
