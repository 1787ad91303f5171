"""The tables, in DuckDB, as one Parquet file a day. Clicks and counts are kept by day, and the graph is rebuilt."""

from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd

WINDOW_DAYS = 30
# Feast reads every file of a source, so only the snapshots that a day needs are kept.
SNAPSHOTS = 3
QUERIES = Path(__file__).with_name("sql")


def read_logs(home: Path, day: date) -> dict[str, pd.DataFrame]:
    logs = {}
    for path in home.glob(f"logs/*/{day}.*"):
        read = pd.read_csv if path.suffix == ".csv" else pd.read_parquet
        logs[path.parent.name] = read(path, engine="pyarrow", dtype_backend="pyarrow")
    return logs


def store_day(home: Path, day: date, logs: dict[str, pd.DataFrame]) -> None:
    for name, log in logs.items():
        duckdb.from_df(log).write_parquet(_path(home, name, day))
    for table in ("behaviour", "counts"):
        build(home, day, table)


def build(home: Path, day: date, table: str) -> None:
    _query(home, day, table).write_parquet(_path(home, table, day))
    if table.endswith("_features"):
        for old in sorted((home / table).iterdir())[:-SNAPSHOTS]:
            old.unlink()


def labelled_rows(home: Path, day: date, start: datetime, end: datetime) -> pd.DataFrame:
    return _query(home, day, "labels").filter(f"event_timestamp >= '{start}' AND event_timestamp < '{end}'").df()


def _path(home: Path, table: str, day: date) -> str:
    (home / table).mkdir(exist_ok=True)
    return str(home / table / f"{day}.parquet")


def _query(home: Path, day: date, name: str) -> duckdb.DuckDBPyRelation:
    duckdb.execute("SET TimeZone = 'UTC'")
    duckdb.execute("SET file_search_path = ?", [str(home)])
    duckdb.execute("SET VARIABLE day = ?", [day])
    duckdb.execute("SET VARIABLE first_day = ?", [day - timedelta(days=WINDOW_DAYS - 1)])
    duckdb.execute((QUERIES / "macros.sql").read_text())
    return duckdb.sql((QUERIES / f"{name}.sql").read_text())
