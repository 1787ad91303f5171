"""The manual's commands, run as written and in order, with its example paths and addresses replaced."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import typer
from typer.testing import CliRunner

from coclick.cli import app
from tests.conftest import LONG_TESTS, SMALL_SHOP
from tests.onboarding.test_importers import DATA, write_avito
from tests.support.homes import PROGRAMS, march
from tests.support.ports import free_port, is_listening
from tests.support.postgres_server import postgres_server
from tests.support.programs import require
from tests.support.redis_server import redis_server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
# They train many models, or on many rows.
SLOW_PAGES = {"importing.md", "quality.md", "training.md"}
# Commands that another test runs, or that are the tests. Nothing here starts containers: see docs/deployment.md.
TESTED_ELSEWHERE = {
    "coclick airflow": "test_dags.py",
    "docker compose": "test_dags.py",
    "docker ": "no test: see docs/deployment.md",
    "coclick tune": "test_variants.py",
    "coclick promote wide_gin": "test_variants.py",
    "postgresql://reader": "test_sources.py",
    "recency": "test_adding_a_model.py",
    "pip install": "test_packaging.py",
    "make demo": "test_packaging.py",
    "make ": ".ci/run",
    "pytest": ".ci/run",
    "LONG_TESTS": ".ci/run",
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL))
    lines = re.findall(r".*<<END\n(?s:.*?)\nEND|.+", blocks)
    return [line for line in lines if not any(phrase in line for phrase in TESTED_ELSEWHERE)]


class Terminal:
    """Runs commands in a home, and provides the files and servers that the pages assume."""

    def __init__(self, home, folder, stack, monkeypatch, request):
        self.stack, self.monkeypatch, ports = stack, monkeypatch, {"8000": free_port(), "6566": free_port()}
        self.servers = {"coclick serve": ports["8000"], "feast -c demo/feature_repo serve": ports["6566"]}
        self.substitutes = {
            r"/data/(logs|exports)": lambda: self.logs(folder / "exports"),
            r"/data/avito": lambda: write_avito(folder / "avito", self.searches()),
            r"events\.jsonl\.gz": lambda: DATA / "ranklens/metarank-events.jsonl.gz",
            r"postgresql://\S+": lambda: stack.enter_context(postgres_server()),
            r"(?<==)redis://\S+": lambda: stack.enter_context(redis_server(folder)),
            r"s3://[\w-]+": lambda: request.getfixturevalue("s3"),
            **{f"localhost:{shown}": lambda port=port: f"127.0.0.1:{port}" for shown, port in ports.items()},
        }
        (home.path / "demo").symlink_to(".")
        monkeypatch.chdir(home.path)
        monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("COCLICK_TRAINING__EPOCHS", "1")

    @staticmethod
    def logs(folder):
        replace(SMALL_SHOP, days=2, pages_per_day=500).write(folder, march(2))
        return folder

    @staticmethod
    def searches():
        random = Random(0)
        pages = [[(ad, int(random.random() < 0.3)) for ad in random.sample(range(40), 3)] for _ in range(3600)]
        return [(10 + number % 2, random.randrange(500), ads) for number, ads in enumerate(pages)]

    def run(self, line):
        for pattern, substitute in self.substitutes.items():
            line = re.sub(pattern, lambda _, substitute=substitute: str(substitute()), line)
        arguments = shlex.split(line, comments=True)
        if port := self.servers.get(" ".join(arguments)):
            server = self.stack.enter_context(subprocess.Popen([*arguments, "--port", str(port)]))
            self.stack.callback(server.terminate)
            wait_until(lambda: server.poll() is not None or is_listening(port))
        elif arguments[0] == "cd":
            self.monkeypatch.chdir(arguments[1])
        elif arguments[0] == "export":
            for assignment in arguments[1:]:
                self.monkeypatch.setenv(*assignment.split("=", 1))
        elif arguments[0] == "coclick":  # in this process, which has imported the slow libraries already
            assert CliRunner().invoke(app, arguments[1:], catch_exceptions=False).exit_code == 0, line
        else:
            if arguments[0] == "curl":
                line = line.replace("curl", f"{require('curl')} --fail-with-body --noproxy '*' --retry 5", 1)
            subprocess.run([require("bash"), "-c", line], check=True)


@pytest.mark.parametrize("page", sorted(filter(commands, PAGES)))
def test_a_pages_commands_work(page, shop, tmp_path, monkeypatch, request):
    if page in SLOW_PAGES and not (LONG_TESTS and DATA.exists()):
        pytest.skip("set LONG_TESTS, with the public data beside the checkout")
    if page == "checks.md":
        shop.write_day(6)  # so that a day is missing
    if page == "runbook.md":
        replace(SMALL_SHOP, days=5).write(shop.logs, march(5))
        shop.run("publish")  # so that there is a release to go back to
    with ExitStack() as stack:
        terminal = Terminal(shop, tmp_path, stack, monkeypatch, request)
        for line in commands(page):
            terminal.run(line)


def test_commands_in_the_text_have_the_options_shown():
    group = typer.main.get_command(app)
    shown = {command for text in PAGES.values() for command in re.findall(r"`coclick ([a-z][^`]*)`", text)}
    assert len(shown) > 20
    for name, *arguments in (text.split() for text in shown if not text.startswith("airflow ")):
        options = {option for parameter in group.commands[name].params for option in parameter.opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= options, (name, arguments)
