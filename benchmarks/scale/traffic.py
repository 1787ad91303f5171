"""A month of simulated traffic, written straight into a lake. It is made once, under benchmarks/results/."""

from datetime import date
from pathlib import Path

from benchmarks.shops import RESULTS
from coclick.engines.duckdb import connect
from coclick.settings import SETTINGS_FILE, Settings
from coclick.spec.schemas import SCHEMAS
from coclick.spec.tables import TABLES
from coclick.storage.lake import Lake
from coclick.tables.builder import Builder
from coclick.utils.times import days_between

DAYS = days_between(date(2026, 3, 1), date(2026, 3, 30))
CLICKS_PER_DAY, ITEMS, CLICKS_PER_VISIT = 500_000, 500_000, 5
# The tables of earlier days that the last day reads.
DAILY_TABLES = [TABLES[name] for name in ("bots", "pages", "behaviour", "sessions", "edges", "counts")]
RANDOM = """
    CREATE MACRO chance(seed) AS hash(seed) / 2 ** 64;
    CREATE MACRO zipf(seed, size) AS floor((size + 1) ** chance(seed))::BIGINT - 1"""
CLICKS = """
    SELECT * REPLACE (event_time + to_seconds(position * 10) AS event_time, NULL AS query),
        false AS find_page_by_time, NULL AS revenue, NULL AS order_value
    FROM shown WHERE clicked"""


def one_month() -> Lake:
    lake = _lake("traffic")
    for day in set(DAYS) - lake.partitions["clicks"].keys():
        with connect(lake.settings) as engine:
            engine.run(RANDOM)
            engine.run(
                f"CREATE TABLE shown AS {Path(__file__).with_suffix('.sql').read_text()}",
                day=day,
                day_start=lake.settings.start_of(day),
                visits=CLICKS_PER_DAY // CLICKS_PER_VISIT,
                users=CLICKS_PER_DAY * 2,
                items=ITEMS,
            )
            lake.commit(
                [lake.write(engine, "page_views", day, "FROM shown"), lake.write(engine, "clicks", day, CLICKS)]
            )
    for table in DAILY_TABLES:
        Builder(lake, DAYS).update(table)
    return lake


def tenfold(source: Lake) -> Lake:
    """Ten such shops in one lake, with no id in common: ten times the clicks, users, items and edges."""
    lake = _lake("traffic-tenfold")
    for table, days in {"behaviour": DAYS, "edges": DAYS, "counts": DAYS, "pages": DAYS[-2:]}.items():
        for day in sorted(set(days) - lake.partitions[table].keys()):
            with connect(lake.settings) as engine:
                source.expose(engine, table, [day])
                shops = [f"SELECT * REPLACE ({_renamed(table, shop)}) FROM {table}" for shop in range(10)]
                lake.commit([lake.write(engine, table, day, *shops)])
    return lake


def _renamed(table: str, shop: int) -> str:
    """Ids keep their lengths and their order."""
    ids = [f"'{shop}' || {name}[2:] AS {name}" for name in SCHEMAS[table] if name.endswith("id")]
    lists = [f"['{shop}' || id[2:] FOR id IN item_ids] AS item_ids"] if table == "pages" else []
    return ", ".join(ids + lists)


def _lake(name: str) -> Lake:
    home = RESULTS / "homes" / name
    home.mkdir(parents=True, exist_ok=True)
    (home / SETTINGS_FILE).write_text('memory = "4GB"\n')
    return Lake(Settings.load(home))
