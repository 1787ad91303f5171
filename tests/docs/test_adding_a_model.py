"""The steps of docs/training.md, followed in a copy of the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.homes import PROGRAMS

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def test_the_manual_adds_a_model_that_goes_live(shop, tmp_path):
    steps = (CHECKOUT / "docs/training.md").read_text().split("## Adding a model")[1].split("\n##")[0]
    source, registry_line, test_commands, settings, run_commands = re.findall(r"```\w+\n(.*?)```", steps, re.DOTALL)
    copy = tmp_path / "checkout"
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "benchmarks", "demo", "dist"))

    def run(commands):
        environment = os.environ | {"PYTHONPATH": str(copy), "COCLICK_HOME": str(shop.path)}
        for program, *arguments in map(shlex.split, commands.splitlines()):
            process = subprocess.run(
                [PROGRAMS / program, *arguments], cwd=copy, env=environment, capture_output=True, text=True
            )
            assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    (copy / "training/models/recency.py").write_text(source)
    inputs = copy / "coclick/model_inputs.py"
    inputs.write_text(inputs.read_text().replace("\n}\n", f"\n{registry_line}}}\n"))
    assert "recency" in run(test_commands)
    (shop.path / "coclick.toml").write_text(f"{settings}epochs = 1")
    ranking = json.loads(run(run_commands))
    assert ranking["model"] == "recency" and len(set(ranking["scores"])) == 2
