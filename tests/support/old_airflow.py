"""Airflow 3.0 in an environment of its own, with nothing of Coclick's but a copy of dags/."""

import os
import shutil
import signal
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
PYTHON = str(ROOT / ".cache/airflow-3.0/bin/python")


class OldAirflow(ExitStack):
    def __init__(self, folder, dag_file, **variables):
        super().__init__()
        self.folder, self.python, port = folder, require(PYTHON), free_port()
        shutil.copytree(ROOT / "dags", folder / "dags/coclick_airflow", ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "dags/shop_dags.py").write_text(f'"""DAGs for Airflow."""\n{dag_file}')
        self.url = f"http://127.0.0.1:{port}"
        options = {
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__PARALLELISM": "3",
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "API__HOST": "127.0.0.1",
            "API__PORT": str(port),
            "API__WORKERS": "1",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        }
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "AIRFLOW"))
        }
        self.environment = inherited | {f"AIRFLOW__{name}": value for name, value in options.items()} | variables
        self.environment |= {"AIRFLOW_HOME": str(folder), "NO_PROXY": "127.0.0.1"}

    def run(self, *arguments):
        process = subprocess.run(
            [self.python, *arguments], env=self.environment, cwd=self.folder / "dags", capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def call(self, *arguments):
        return self.run("-m", "airflow", *arguments)

    def start(self):
        self.call("db", "migrate")
        self._start("api-server")
        self._start("dag-processor")
        wait_until(self._is_up)
        self._start("scheduler", "--skip-serve-logs")

    def _is_up(self):
        with suppress(OSError), urllib.request.urlopen(f"{self.url}/api/v2/monitor/health", timeout=5):
            return True

    def _start(self, name, *options):
        with (self.folder / f"{name}.log").open("w") as log:
            command = [self.python, "-m", "airflow", name, *options]
            server = subprocess.Popen(
                command, env=self.environment, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )
        self.callback(server.wait)
        self.callback(os.killpg, server.pid, signal.SIGKILL)
