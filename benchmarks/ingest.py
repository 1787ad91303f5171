"""Ingesting 10M rows of CSV, beside a bare DuckDB copy of the same files to Parquet."""

import json
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.measuring import measure, peak_megabytes
from coclick.onboarding.simulation import Shop
from coclick.pipeline import steps
from coclick.settings import SETTINGS_FILE, Settings
from coclick.spec.queries import literal
from coclick.utils.digest import digest

SHOP = Shop(items=200_000, users=50_000, pages_per_day=212_000, candidates=16, days=5)
LOGS = ("clicks", "page_views")
MEMORY = "1GB"
REPEATS = 3
# Clean logs would be unrealistically fast, so each file gets duplicates and invalid rows.
DUPLICATE_EVERY, CORRUPT_EVERY = 100, 10_000


def simulated_logs(shop: Shop) -> Path:
    logs = Path(__file__).with_name("results") / "logs" / digest(repr(shop))
    if not logs.exists():
        draft = logs.with_suffix(".draft")
        shop.write(draft, date(2026, 3, 31))
        for folder in ("candidates", "items", "users"):
            shutil.rmtree(draft / folder)
        for path in draft.glob("*/*.csv"):
            header, *rows = path.read_text().splitlines(keepends=True)
            rows += rows[::DUPLICATE_EVERY]
            rows[::CORRUPT_EVERY] = [re.sub(r'"i\d+"', "", row) for row in rows[::CORRUPT_EVERY]]
            path.write_text(header + "".join(rows))
        draft.rename(logs)
    return logs


def bare_copy(logs: Path, home: Path) -> dict[str, Any]:
    started, rows = time.perf_counter(), 0
    # Its fastest form: no memory limit, and rows in any order.
    with duckdb.connect(config={"preserve_insertion_order": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        for log in LOGS:
            copy = f"COPY (FROM read_csv({literal(logs / log / '*.csv')})) TO {literal(home / f'{log}.parquet')}"
            rows += connection.execute(copy).fetchall()[0][0]
    return {"seconds": time.perf_counter() - started, "rows": rows}


def ingest(logs: Path, home: Path) -> dict[str, Any]:
    """Into a new home: parsing, each row's checks, deduplication and the commit. Then the day-level checks."""
    (home / SETTINGS_FILE).write_text(f'memory = "{MEMORY}"\nlogs.path = {json.dumps(str(logs))}')
    settings, started = Settings.load(home), time.perf_counter()
    counts = steps.ingest(settings, [])
    ingested, peak = time.perf_counter(), peak_megabytes()
    steps.check(settings, [])
    return {
        "seconds": ingested - started,
        "seconds_with_day_checks": time.perf_counter() - started,
        "peak_mb_before_day_checks": peak,
        **counts,
    }


def run(shop: Shop = SHOP) -> dict[str, Any]:
    logs = simulated_logs(shop)
    results: dict[Callable[[Path, Path], dict[str, Any]], list[dict[str, Any]]] = {bare_copy: [], ingest: []}
    for _ in range(REPEATS):
        for side, measured in results.items():
            with tempfile.TemporaryDirectory(dir=logs.parent) as folder:
                measured.append(measure(side, logs, Path(folder)))
    bare, coclick = (
        {name: round(statistics.median(result[name] for result in measured), 2) for name in measured[0]}
        for measured in results.values()
    )
    return {
        "bare_copy": bare,
        "ingest": coclick,
        "memory": MEMORY,
        "ratio": round(coclick["seconds"] / bare["seconds"], 2),
        "ratio_with_day_checks": round(coclick["seconds_with_day_checks"] / bare["seconds"], 2),
    }
