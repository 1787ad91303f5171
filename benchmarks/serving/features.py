"""A home whose day of features is drawn at random: every item has 20 neighbours, and every user 20 clicks."""

from datetime import date
from pathlib import Path

import numpy as np

from coclick.engines.duckdb import connect
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.lake import Lake

DAY = date(2026, 3, 31)
USERS = 50_000

# Popular items are drawn more often, and are scattered over the id range.
MACROS = """
    CREATE MACRO item(number) AS printf('item-%07d', number);
    CREATE MACRO drawn(seed) AS item(floor({items} * (hash(seed) / 2 ** 64) ** 3)::BIGINT * 7919 % {items})"""
SERVED = "$day + 1 AS serves_day, $day::TIMESTAMPTZ + INTERVAL 1 DAY AS valid_from"
QUERIES = {
    "item_features": f"""
        SELECT {SERVED}, item(i) AS item_id,
            [drawn(i * 20 + k) FOR k IN range(20)] AS neighbors,
            [40 - 2 * k + i % 7 FOR k IN range(20)] AS neighbor_weights,
            100 + i % 900 AS item_impressions, i % 50 AS item_clicks, (1 + i % 50) / 1000 AS item_ctr,
            MAP {{'brand': 'brand-' || i % 500, 'category': 'category-' || i % 40}} AS item_categories,
            MAP {{'price': i % 997 / 10}} AS item_numbers
        FROM range($items) AS numbers(i)""",
    "user_features": f"""
        SELECT {SERVED}, printf('user-%07d', i * 7919 % {USERS}) AS user_id,
            [drawn(-i * 20 - k) FOR k IN range(20)] AS history,
            [epoch_ms($day::TIMESTAMPTZ) - k * 3600000 FOR k IN range(20)] AS history_times,
            [[drawn((i * 20 + k) * 1000 + j) FOR j IN range(7)] FOR k IN range(20)] AS context,
            200 + i % 90 AS user_impressions, 20 + i % 9 AS user_clicks, 0.1 AS user_ctr,
            MAP {{'plan': 'plan-' || i % 3}} AS user_categories, MAP {{'age': 20 + i % 50}} AS user_numbers
        FROM range({USERS}) AS numbers(i) ORDER BY user_id""",
}


def random_home(folder: Path, items: int) -> Settings:
    folder.mkdir(parents=True)
    (folder / SETTINGS_FILE).touch()
    lake = Lake(Settings.load(folder))
    with connect(lake.settings) as engine:
        engine.run(MACROS.format(items=items))
        lake.commit([lake.write(engine, table, DAY, query, items=items) for table, query in QUERIES.items()])
    return lake.settings


def random_requests(items: int) -> list[tuple[str, list[str]]]:
    """Each is a user and 60 items."""
    random = np.random.default_rng(0)
    item_numbers = (items * random.random((10_000, 60)) ** 3).astype(int) * 7919 % items
    return [(f"user-{random.integers(USERS):07}", [f"item-{item:07}" for item in row]) for row in item_numbers]
