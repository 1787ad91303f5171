"""The services of docker-compose.yml as plain processes on loopback, with its commands, variables and health checks."""

import json
import os
import re
import secrets
import signal
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import yaml
from psycopg.conninfo import conninfo_to_dict

from tests.support.homes import PROGRAMS
from tests.support.ports import free_port
from tests.support.postgres_server import new_database, postgres_server, program
from tests.support.programs import require

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"


def dot_env(home):
    passwords = {name: secrets.token_hex(16) for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "SERVING_TOKEN")}
    mounts = {"SHOP_HOME": str(home.path), "SHOP_LOGS": str(home.logs), "SHOP_OWNER": "1000:1000"}
    return passwords | mounts | {"SERVER_WORKERS": "1"}


def compose_text(variables):
    return re.sub(r"\$\{(\w+):[^}]*\}", lambda match: variables[match[1]], COMPOSE_FILE.read_text())


def wait_until(condition, seconds=240, context=lambda: None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, context()
        time.sleep(0.5)
    return result


class Stack(ExitStack):
    def __init__(self, home, folder):
        super().__init__()
        self.home, self.folder, self.variables, self.processes = home, folder, dot_env(home), {}

    def up(self):
        require("redis-server")
        self.postgres = self.enter_context(postgres_server(password=self.variables["POSTGRES_PASSWORD"]))
        self.ports = {port: str(free_port()) for port in ("6379", "8000", "8080")}
        self.ports["5432"] = conninfo_to_dict(self.postgres)["port"]
        text = re.sub(
            rf"\b({'|'.join(self.ports)})\b", lambda match: self.ports[match[1]], compose_text(self.variables)
        )
        text = re.sub(r"0\.0\.0\.0|(?<=@)(postgres|redis)", "127.0.0.1", text)
        text = text.replace(": /logs", f": {self.home.logs}").replace("/etc/", f"{self.folder}/")
        compose = yaml.safe_load(text)
        self.services = compose["services"]

        new_database(self.postgres, self.services["postgres"]["environment"]["POSTGRES_USER"])
        self.execute(compose["configs"]["databases"]["content"])
        address = f"bind 127.0.0.1\nport {self.ports['6379']}\n"
        (self.folder / "redis.conf").write_text(compose["configs"]["redis"]["content"] + address)
        self._start("redis")
        wait_until(lambda: self.is_healthy("postgres") and self.is_healthy("redis"), 30, lambda: self.output("redis"))
        self._start("airflow")
        self._start("server")
        wait_until(lambda: self.is_healthy("server"), 120, lambda: self.output("server"))
        wait_until(lambda: "Airflow is at" in self.output("airflow") or self.processes["airflow"].poll() is not None)
        assert self.is_healthy("airflow"), self.output("airflow")

    def is_healthy(self, name):
        return self.exec(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def exec(self, name, *command):
        return subprocess.run(command, env=self._environment(name), capture_output=True, text=True)

    def coclick(self, *arguments):
        process = self.exec("airflow", "coclick", *arguments)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def rows(self, query, database="airflow"):
        with psycopg.connect(self.postgres, dbname=database) as connection:
            return connection.execute(query).fetchall()

    def execute(self, statement):
        with psycopg.connect(self.postgres, autocommit=True) as connection:
            connection.execute(statement)

    def post(self, port, path, body, token=None):
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.ports[port]}{path}", json.dumps(body).encode(), headers
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def _environment(self, name):
        path = os.pathsep.join([str(PROGRAMS), os.environ["PATH"], str(program("initdb").parent)])
        return os.environ | {"PATH": path, "COCLICK_HOME": str(self.home.path)} | self.services[name]["environment"]

    def _start(self, name):
        with (self.folder / f"{name}.log").open("w") as log:
            options = {"cwd": self.folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes[name] = subprocess.Popen(
                self.services[name]["command"], env=self._environment(name), **options
            )
        self.callback(self._stop, self.processes[name])

    def _stop(self, process):
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
