"""Coclick runs when installed outside the checkout. Its dependencies come from the environment of the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.programs import require

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
# It keeps .airflowignore.
NOT_SOURCE = shutil.ignore_patterns(".[!a]*", "demo", "results")


def call(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def as_wheel(tmp_path):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, CHECKOUT)  # via the sdist
    return next(tmp_path.glob("*.whl"))


def as_git_url(tmp_path):
    clone = shutil.copytree(CHECKOUT, tmp_path / "clone", symlinks=True, ignore=NOT_SOURCE)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        call(require("git"), *command.split(), cwd=clone)
    return f"git+{clone.as_uri()}"


def test_a_zip_of_the_repository_builds_the_same_wheel(tmp_path):
    """In an unpacked zip, each symbolic link becomes a file that contains the target's path."""
    copy = shutil.copytree(CHECKOUT, tmp_path / "zip", symlinks=True, ignore=NOT_SOURCE)
    shutil.copy(CHECKOUT / ".gitignore", copy)
    for link in [path for path in copy.glob("coclick/*") if path.is_symlink()]:
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    call(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", copy / "dist", copy)
    from_zip, from_checkout = (ZipFile(wheel).namelist() for wheel in (next(copy.glob("dist/*")), as_wheel(tmp_path)))
    assert "coclick/training/evaluation/gate.py" in from_zip and sorted(from_zip) == sorted(from_checkout)


@pytest.mark.parametrize("source", [as_wheel, as_git_url])
def test_the_demo_runs_from_an_install(tmp_path, source):
    site = tmp_path / "site"
    call(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source(tmp_path)
    )
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "coclick"}

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "COCLICK_TRAINING__EPOCHS": "1"}}
    assert call(sys.executable, "-c", "import coclick; print(coclick.__file__)", **outside).startswith(str(site))
    assert "is live" in call(site / "bin/coclick", "demo", "--scale", "0.15", "--days", "3", **outside)
    assert "scores" in call(site / "bin/coclick", "rank", "--home", "demo", "--user", "u1", "--items", "i1", **outside)


@pytest.mark.parametrize(
    ("use", "absent"),
    [
        ("Client().lookup('u1', ['i1'])", "airflow duckdb feast sqlalchemy pandas torch"),
        ("Client().rank('u1', ['i1'], model='dcin')", "airflow duckdb feast sqlalchemy pandas torch onnx"),
        ("Client().rank('u1', ['i1'], explain=True)", "airflow duckdb feast sqlalchemy pandas"),
        ("import coclick.training.trainer, coclick.training.evaluation.gate", "airflow duckdb feast sqlalchemy pandas"),
    ],
)
def test_servers_and_trainers_need_no_pipeline(live_shop, use, absent):
    script = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {absent.split()}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
from coclick import Client
{use}
print("done")"""
    assert call(sys.executable, "-c", script, cwd=live_shop.path) == "done\n"
