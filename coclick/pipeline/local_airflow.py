"""A private Airflow for one home. `airflow standalone` would open its log servers on every interface."""

import json
import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.database import postgres_url
from coclick.utils.files import write_file
from coclick.utils.network import require_free_port

# Each group starts once the last is up, and must report these parts as healthy. A task needs the API from its start.
SERVERS: list[tuple[dict[str, list[str]], list[str]]] = [
    ({"api-server": [], "dag-processor": []}, ["metadatabase", "dag_processor"]),
    ({"scheduler": ["--skip-serve-logs"]}, ["scheduler"]),
]
START_SECONDS, STOP_SECONDS = 300, 15
LOG_BYTES = 10_000_000

DAG_FILE = '''"""Coclick's DAGs for Airflow."""

from coclick.dags import load

ingest, features, retrain = load({home!r})
'''


class LocalAirflow:
    def __init__(self, settings: Settings, host: str, port: int) -> None:
        if not find_spec("airflow"):
            raise CoclickError('This needs Airflow. Install the airflow extra: pip install ".[airflow]"')
        self.settings, self.host, self.port = settings, host, port
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
        self.folder = settings.home / "airflow"
        self.passwords = self.folder / "passwords.json"
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def call(self, *arguments: str) -> int:
        """Run an Airflow command in the foreground, and return its exit status."""
        return subprocess.run(_command(*arguments), env=self._environment(), check=False).returncode

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            lock = FileLock(self.folder / "lock").acquire(timeout=0)
        except Timeout:
            raise CoclickError(
                f"The Airflow of {self.settings.home} is running already. Stop that one first."
            ) from None
        with lock:
            try:
                self._prepare()
                for servers, parts in SERVERS:
                    self.servers |= {name: self._start(name, name, *options) for name, options in servers.items()}
                    self._wait_until_healthy(parts)
                yield
            finally:
                self._stop()

    def watch(self) -> None:
        """Sleep for a second, then fail if a server has exited, since the others cannot work without it."""
        time.sleep(1)
        for name, server in self.servers.items():
            if server.poll() is not None:
                raise CoclickError(f"Airflow's {name} stopped. See why in {self.folder / name}.log.")

    def _prepare(self) -> None:
        require_free_port(self.host, self.port)
        write_file(self.folder / "dags" / "coclick_dags.py", DAG_FILE.format(home=str(self.settings.home)).encode())
        # Otherwise Airflow would generate a password and write it to a log.
        if not self.passwords.exists():
            write_file(self.passwords, json.dumps({"admin": secrets.token_urlsafe(16)}).encode(), private=True)
        if self._start("setup", "db", "migrate").wait():
            raise CoclickError(f"Airflow's database cannot be set up. See why in {self.folder / 'setup.log'}.")
        if (pool := self.settings.airflow.training_pool) and self._start("setup", "pools", "get", pool).wait():
            self._start("setup", "pools", "set", pool, "1", "Coclick's training").wait()

    def _start(self, log: str, *arguments: str) -> subprocess.Popen[bytes]:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(_command(*arguments), env=self._environment(), **pipes)
        threading.Thread(target=_write_log, args=(process.stdout, self.folder / f"{log}.log"), daemon=True).start()
        return process

    def _wait_until_healthy(self, parts: list[str]) -> None:
        no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(START_SECONDS):
            self.watch()
            with suppress(OSError), no_proxy.open(f"{self.url}/api/v2/monitor/health", timeout=5) as response:
                health = json.load(response)
                if all(health[part]["status"] == "healthy" for part in parts):
                    return
        raise CoclickError(f"Airflow did not become healthy. See the logs in {self.folder}.")

    def _stop(self) -> None:
        import psutil

        # Running tasks are stopped too, since every step is safe to kill and rerun.
        processes = psutil.Process().children(recursive=True)
        for stop_signal, timeout in ((signal.SIGTERM, STOP_SECONDS), (signal.SIGKILL, 1)):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(stop_signal)
            _, processes = psutil.wait_procs(processes, timeout=timeout)

    def _environment(self) -> dict[str, str]:
        options = {
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            # Two spare workers, so that training never starves the feature tasks.
            "CORE__PARALLELISM": str(len(self.settings.trained_models) + 2),
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.passwords),
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "API__BASE_URL": self.url,  # for the links in emails
            "API__HOST": self.host,
            "API__PORT": str(self.port),
            "API__ENABLE_SWAGGER_UI": "false",  # it loads from a CDN
            "LOGGING__NAMESPACE_LEVELS": "http.access=WARNING",
        }
        if database := self.settings.airflow.database:
            url = postgres_url(database, "airflow.database")
            options["DATABASE__SQL_ALCHEMY_CONN"] = url.render_as_string(hide_password=False)
        # The shell's AIRFLOW__ variables may be meant for a team's Airflow, whose database must not be migrated.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
        }
        return {
            **inherited,
            **{f"AIRFLOW__{name}": value for name, value in options.items()},
            "AIRFLOW_HOME": str(self.folder),
            "COCLICK_HOME": str(self.settings.home),
            "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
        }


def _command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "airflow", *arguments]


def _write_log(output: Iterable[bytes], path: Path) -> None:
    """Logs are rotated so that a server running for months does not fill the disk."""
    with closing(RotatingFileHandler(path, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")) as file:
        for line in output:
            file.emit(logging.makeLogRecord({"msg": line.decode(errors="replace").rstrip()}))
