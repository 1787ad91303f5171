"""A night from a Delta table and from PostgreSQL beside one from Parquet files, each with a year of simulated logs."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import deltalake
import duckdb
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.shops import RESULTS
from coclick.onboarding.simulation import Shop
from coclick.settings import SETTINGS_FILE
from tests.support.postgres_server import postgres_server

SHOP, LAST_DAY = Shop(items=10_000, users=6000, pages_per_day=10_000, days=1), date(2026, 3, 31)
LOGS, DAYS, NIGHTS = ("clicks", "page_views"), 365, 3
# The days that a database's changes are looked for in are whole. The older ones have one user in twenty.
WHOLE_DAYS, OLDER_USERS = 31 + NIGHTS, 20

type Append = Callable[[str, date, pa.Table], None]


def run() -> dict[str, Any]:
    """Only ingest depends on the source, so the rest of the night is timed once, on a home of the last week."""
    with tempfile.TemporaryDirectory(dir=RESULTS) as name, postgres_server() as url:
        folder = Path(name)
        SHOP.write(folder / "shop", LAST_DAY)
        sources = {"parquet": _parquet(folder), "delta": _delta(folder), "postgresql": _postgresql(url)}
        settings = {name: f'logs.path = "{folder / name}"' for name in sources}
        settings["postgresql"] = f'logs.database = "{url}"\n' + "".join(f'logs.{log}.table = "{log}"\n' for log in LOGS)
        settings["week"] = f"{settings['parquet']}\nlogs.start = {LAST_DAY - timedelta(days=7)}"
        for name, text in settings.items():
            (folder / "homes" / name).mkdir(parents=True)
            (folder / "homes" / name / SETTINGS_FILE).write_text(text)
        seconds: dict[str, list[float]] = {name: [] for name in settings}
        for age in reversed(range(DAYS)):
            for log in LOGS:
                rows = _day_of(folder / "shop" / log / f"{LAST_DAY}.csv", age)
                for append in sources.values():
                    append(log, LAST_DAY - timedelta(days=age), rows)
            for name in settings if age <= NIGHTS else ():
                home = folder / "homes" / name
                took = _timed(home, "from coclick.pipeline import steps; steps.ingest(settings, [])")
                if name == "week":
                    took = _timed(home, "from coclick.pipeline.plan import Plan; Plan(settings, until='publish').run()")
                seconds[name].append(took)
    rest, ingest = (
        statistics.median(seconds["week"][1:]),
        {name: statistics.median(seconds[name][1:]) for name in sources},
    )
    return {
        "rest_of_the_night_without_training": rest,
        **{
            name: {
                "first_ingest": seconds[name][0],
                "ingest": ingest[name],
                "night_ratio": round((ingest[name] + rest) / (ingest["parquet"] + rest), 2),
            }
            for name in sources
        },
    }


def _day_of(path: Path, age: int) -> pa.Table:
    """The simulated day, moved back in time."""
    return duckdb.sql(
        f"""
        SELECT * REPLACE (
            event_time::TIMESTAMPTZ - INTERVAL {24 * age} HOURS AS event_time, request_id || '-{age}' AS request_id
        )
        FROM read_csv($path) WHERE {age < WHOLE_DAYS} OR hash(user_id) % {OLDER_USERS} = 0 ORDER BY event_time""",
        params={"path": str(path)},
    ).to_arrow_table()


def _parquet(folder: Path) -> Append:
    for log in LOGS:
        (folder / "parquet" / log).mkdir(parents=True)
    return lambda log, day, rows: pq.write_table(rows, folder / "parquet" / log / f"{day}.parquet")


def _delta(folder: Path) -> Append:
    return lambda log, _, rows: deltalake.write_deltalake(folder / "delta" / log, rows, mode="append")


def _postgresql(url: str) -> Append:
    def append(log: str, _: date, rows: pa.Table) -> None:
        types = {"event_time": "timestamptz", "position": "integer"}
        columns = ", ".join(f"{name} {types.get(name, 'text')}" for name in rows.column_names)
        pyarrow.csv.write_csv(rows, text := pa.BufferOutputStream())
        with psycopg.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {log} ({columns})")
            cursor.execute(f"CREATE INDEX IF NOT EXISTS {log}_time ON {log} (event_time)")
            with cursor.copy(f"COPY {log} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(text.getvalue().to_pybytes())

    return append


def _timed(home: Path, code: str) -> float:
    """In a new process, with its imports."""
    started, program = time.perf_counter(), f"from coclick.settings import Settings; settings = Settings.load(); {code}"
    subprocess.run([sys.executable, "-c", program], cwd=home, check=True)
    return round(time.perf_counter() - started, 2)
