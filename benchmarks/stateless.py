"""A night of `coclick step` processes: each on an empty disk with S3, beside the same steps on one shared disk."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from benchmarks.shops import RESULTS
from coclick.onboarding.simulation import Shop
from coclick.pipeline.plan import Plan
from coclick.utils.object_storage import open_bucket
from tests.support.homes import Home
from tests.support.postgres_server import new_database, postgres_server
from tests.support.redis_server import redis_server
from tests.support.s3_server import aws_variables, s3_server
from tests.support.stateless import NIGHT, StatelessHome

SHOP, LAST_DAY, NIGHTS = Shop(items=10_000, users=6000, pages_per_day=6000, days=5), date(2026, 3, 31), 1


def run() -> dict[str, Any]:
    """Both sides have their ledger in PostgreSQL and publish to Redis. They take turns at each step."""
    with (
        tempfile.TemporaryDirectory(dir=RESULTS) as name,
        postgres_server() as postgres,
        redis_server(name) as redis,
        s3_server() as endpoint,
    ):
        folder = Path(name)
        os.environ.update(aws_variables(endpoint))
        with open_bucket("s3://shop") as bucket:
            bucket.mkdir("s3://shop")
        SHOP.write(logs := folder / "logs", LAST_DAY)
        stateless = StatelessHome(folder / "disks", new_database(postgres), "s3://shop", redis)
        shared = Home(folder / "shared").configure(database=new_database(postgres), online_store=redis[:-1] + "1")
        nights = [str(LAST_DAY - timedelta(days=back)) for back in reversed(range(NIGHTS))]

        def deliver(paths: list[Path]) -> None:
            for path in paths:
                shared.write(path.relative_to(logs), path.read_bytes())
                stateless.deliver(logs, str(path.relative_to(logs)))

        deliver([path for path in logs.glob("*/*") if path.stem not in nights])
        for home in (shared, stateless.disk()):
            # The earlier days only have to leave live models to start from.
            quick = home.settings.training.model_copy(update={"epochs": 1})
            Plan(home.settings.model_copy(update={"training": quick})).run()
        seconds = {side: dict.fromkeys(NIGHT, 0.0) for side in ("shared disk", "empty disks")}
        for day in nights:
            deliver(list(logs.glob(f"*/{day}.*")))
            for step, options in _tasks(shared.settings.trained_models):
                for side, home in {"shared disk": shared, "empty disks": (disk := stateless.disk())}.items():
                    command = [sys.executable, "-m", "coclick", "step", step, "--day", day, *options]
                    started = time.perf_counter()
                    subprocess.run(command, cwd=home.path, stdout=subprocess.DEVNULL, check=True)
                    seconds[side][step] += (time.perf_counter() - started) / NIGHTS
                shutil.rmtree(disk.path)
        assert stateless.disk().versions() == shared.versions()
    totals = {side: round(sum(steps.values()), 1) for side, steps in seconds.items()}
    return {
        "night_seconds": totals,
        "ratio": round(totals["empty disks"] / totals["shared disk"], 2),
        "steps": {step: [round(steps[step], 1) for steps in seconds.values()] for step in NIGHT},
    }


def _tasks(models: list[str]) -> list[tuple[str, list[str]]]:
    """As the DAGs have them."""
    *daily, train, validate, promote = NIGHT
    chains = [(step, ["--model", model]) for step in (train, validate, promote) for model in models]
    return [*((step, []) for step in daily), *chains]
