"""Delivering a shop's logs night by night. `python -P replay.py SOURCE HOME` runs under an earlier Coclick too."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import date
from pathlib import Path

from coclick.cli import app
from coclick.pipeline import steps
from coclick.settings import Settings

DAYS_BEFORE = 3
# Retraining is a separate process, as under Airflow. It prints its time without the imports.
RETRAIN = """
import time, coclick.training.model
from coclick.pipeline import steps
from coclick.settings import Settings
started = time.perf_counter()
steps.retrain(Settings.load("."))
print(time.perf_counter() - started)"""


def nights(source: Path, home: Path) -> Iterator[date]:
    """Yields each day once its features are live. A file in SOURCE/corrupt/ replaces a day's clicks for one night."""
    settings, days = Settings.load(home), sorted(date.fromisoformat(path.stem) for path in source.glob("clicks/*"))
    to_correct: list[date] = []
    for log in ("items", "users"):
        shutil.copytree(source / log, home / "logs" / log)
    for number, day in enumerate(days):
        for delivered in [*to_correct, day]:
            for log in ("clicks", "page_views", "candidates"):
                (home / "logs" / log).mkdir(exist_ok=True)
                shutil.copy(next(source.glob(f"{log}/{delivered}.*")), home / "logs" / log)
        corrupt = [shutil.copy(path, home / "logs/clicks") for path in source.glob(f"corrupt/{day}.*")]
        if number >= DAYS_BEFORE - 1:
            if to_correct:
                steps.ingest(settings, to_correct, True)
            with redirect_stdout(sys.stderr):
                app(["run", "--until", "publish", "--home", str(home)], standalone_mode=False)
            yield day
        to_correct = [day] if corrupt else []


def retrain(home: Path) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.run([sys.executable, "-c", RETRAIN], cwd=home, check=True, stdout=subprocess.PIPE)
    return {"seconds": time.perf_counter() - started, "seconds_without_imports": float(process.stdout)}


if __name__ == "__main__":
    source, home = map(Path, sys.argv[1:])
    print(json.dumps([retrain(home) for _ in nights(source, home)]))
