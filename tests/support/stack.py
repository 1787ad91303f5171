"""The services of docker-compose.yml as plain processes on loopback, with its commands, variables and health checks."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import yaml

from tests.support.homes import PROGRAMS
from tests.support.ports import free_port
from tests.support.postgres_server import new_database, postgres_server, program
from tests.support.programs import require
from tests.support.waiting import wait_until

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"


def compose_text(variables):
    text = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda match: variables.get(match[1], match[2]), COMPOSE_FILE.read_text())
    return text.replace("$$", "$")


class Stack(ExitStack):
    def __init__(self, home, folder):
        super().__init__()
        self.home, self.folder, self.processes = home, folder, {}

    def up(self):
        require("redis-server")
        self.ports = {port: str(free_port()) for port in ("5432", "6379", "8000", "8080")}
        compose = yaml.safe_load(
            self._on_this_host(compose_text({"SHOP_LOGS": str(self.home.logs), "SERVER_WORKERS": "1"}))
        )
        self.services = compose["services"]
        self._run("secrets")
        for path in self.folder.glob("secrets/*/settings.json"):
            path.write_text(self._on_this_host(path.read_text()))
        self.secrets = {
            path.parent.name: path.read_text()
            for name in ("password", "token")
            for path in self.folder.glob(f"secrets/*/{name}")
        }
        password = Path(self.services["postgres"]["environment"]["POSTGRES_PASSWORD_FILE"]).read_text()
        self.postgres = self.enter_context(postgres_server(password=password, port=self.ports["5432"]))
        new_database(self.postgres, self.services["postgres"]["environment"]["POSTGRES_USER"])
        self.execute(compose["configs"]["databases"]["content"])
        address = f"bind 127.0.0.1\nport {self.ports['6379']}\n"
        (self.folder / "redis.conf").write_text(compose["configs"]["redis"]["content"] + address)
        self._start("redis")
        wait_until(lambda: self.is_healthy("postgres") and self.is_healthy("redis"), 30, lambda: self.output("redis"))
        self._start("server")
        self._run("setup")
        self._start("airflow")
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

    def _on_this_host(self, text):
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda match: self.ports[match[1]], text)
        text = re.sub(r"0\.0\.0\.0|(?<=@)(postgres|redis)", "127.0.0.1", text)
        folders = {"shop": self.home.path, "logs": self.home.logs, "etc": self.folder}
        pattern = r"(?<=[ \"/])/(shop|logs|etc|secrets|releases)\b"
        return re.sub(pattern, lambda match: str(folders.get(match[1], self.folder / match[1])), text)

    def _run(self, name):
        process = self.exec(name, *self.services[name]["command"])
        assert process.returncode == 0, process.stdout + process.stderr

    def _environment(self, name):
        path = os.pathsep.join([str(PROGRAMS), os.environ["PATH"], str(program("initdb").parent)])
        image = {"XDG_CACHE_HOME": str(self.folder)} if name == "server" else {"COCLICK_HOME": str(self.home.path)}
        return (
            os.environ
            | {"PATH": path}
            | image
            | {key: value or "" for key, value in self.services[name].get("environment", {}).items()}
        )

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
