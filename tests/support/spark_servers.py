"""A real standalone cluster, and a real Spark Connect server, on loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

from tests.support.ports import free_port
from tests.support.programs import require

PROGRAMS = Path(pyspark.__file__).parent / "bin"


@contextmanager
def standalone(folder, workers=2):
    """Yields the master's URL. Each worker has one core, and keeps its executors' logs in FOLDER/workerN."""
    port, local = free_port(), ["--host", "127.0.0.1", "--webui-port", 0]
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as running:
        master = ["spark-class", "org.apache.spark.deploy.master.Master", *local, "--port", port]
        running.enter_context(_server(folder / "master", master, "ALIVE"))
        for number in range(workers):
            work = folder / f"worker{number}"
            worker = ["spark-class", "org.apache.spark.deploy.worker.Worker", *local, "-c", 1, "-m", "1g", "-d", work]
            running.enter_context(_server(work, [*worker, url], "Successfully registered"))
        yield url


@contextmanager
def connect_server(folder, conf):
    port = free_port()
    conf = {**conf, "spark.ui.enabled": False, "spark.log.level": "INFO"}
    conf |= {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    options = [argument for name, value in conf.items() for argument in ("--conf", f"{name}={value}")]
    server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with _server(folder / "connect", ["spark-submit", "--master", "local[2]", *options, *server], "server started"):
        yield f"sc://127.0.0.1:{port}"


@contextmanager
def _server(folder, command, ready_message):
    require("java")
    folder.mkdir(parents=True)
    environment = os.environ | {
        "SPARK_HOME": str(PROGRAMS.parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    log, argv = folder / "log", [PROGRAMS / command[0], *map(str, command[1:])]
    with (
        log.open("w") as out,
        subprocess.Popen(argv, env=environment, cwd=folder, stdout=out, stderr=out, start_new_session=True) as server,
    ):
        try:
            deadline = time.monotonic() + 180
            while ready_message not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
