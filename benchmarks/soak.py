"""Sixty nights of a simulated shop, with late clicks: do time, the store and the disk level off?"""

import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from benchmarks.shops import RESULTS
from coclick import Client
from coclick.monitoring.status import status
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.settings import SETTINGS_FILE, Settings

SHOP = Shop(items=800, users=600, pages_per_day=1500, days=60)
LAST_DAY = date(2026, 3, 31)
# Every twentieth click comes two nights late. A night takes seconds here, so nothing waits for readers.
LATE_EVERY, LATE_NIGHTS = 20, 2
SETTINGS = """
graph.days = 7
training = {days = 7, epochs = 1, evict_days = 14}
retention = {lake_days = 20, model_days = 5, replaced_hours = 0, generation_minutes = 0}
"""


def run() -> dict[str, Any]:
    nights = []
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
        source, home = Path(folder, "source"), Path(folder, "home")
        SHOP.write(source, LAST_DAY)
        home.mkdir()
        (home / SETTINGS_FILE).write_text(f"logs.path = '../logs'\n{SETTINGS}")
        for back in reversed(range(SHOP.days)):
            _deliver(source, Path(folder, "logs"), LAST_DAY - timedelta(days=back))
            started = time.perf_counter()
            Plan(Settings.load(home)).run()
            nights.append({"seconds": time.perf_counter() - started, **_sizes(home)})
        state = status(Settings.load(home))
        assert state["release"]["day"] == str(LAST_DAY) and Client(home).rank("u1", ["i1"]).scores
    return {
        f"nights {first + 1} to {first + 10}": {
            name: round(statistics.median(night[name] for night in nights[first : first + 10]), 2) for name in nights[0]
        }
        for first in range(0, SHOP.days, 10)
    }


def _deliver(source: Path, logs: Path, day: date) -> None:
    """Replace the previous night's files with this night's."""
    for path in logs.glob("*/2*"):
        path.unlink()
    for path in [*source.glob(f"*/{day}.*"), *source.glob("*/[iu]*.csv")]:
        (logs / path.parent.name).mkdir(parents=True, exist_ok=True)
        (logs / path.relative_to(source)).write_bytes(path.read_bytes())
    for late in (0, LATE_NIGHTS):
        if (path := source / "clicks" / f"{day - timedelta(days=late)}.csv").exists():
            header, *rows = path.read_text().splitlines(keepends=True)
            due = [row for number, row in enumerate(rows) if (number % LATE_EVERY == 0) == bool(late)]
            (logs / "clicks" / path.name).write_text("".join([header, *due]))


def _sizes(home: Path) -> dict[str, float]:
    def megabytes(pattern: str) -> float:
        files = {path.stat().st_ino: path.stat().st_size for path in home.glob(pattern) if path.is_file()}
        return sum(files.values()) / 1e6

    patterns = {"store": "online.db*", "lake": "lake/**/*", "releases": "releases/**/*", "ledger": "ledger.db"}
    return {f"{name}_mb": megabytes(pattern) for name, pattern in (patterns | {"home": "**/*"}).items()}
