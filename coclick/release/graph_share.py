"""How well the previous day's graph foretold a day's clicks, which sets how far recommendations follow it."""

from datetime import date, timedelta

import numpy as np

from coclick.engines.duckdb import connect
from coclick.graph.next_clicks import edge_chances, fit_graph_share, popularity_of
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.utils.arrow import to_floats
from coclick.utils.times import shifted

SAMPLED_CLICKS, HISTORY_DAYS = 500, 7


def graph_share(lake: Lake, day: date) -> float:
    with connect(lake.settings) as engine:
        lake.expose(engine, "behaviour", shifted(day, range(-HISTORY_DAYS, 1)))
        lake.expose(engine, "item_features", [day - timedelta(days=1)])
        engine.run("""
            CREATE TABLE items AS SELECT item_id, item_clicks, coalesce(list_sum(neighbor_weights), 0)::DOUBLE AS weight
            FROM item_features""")
        items = engine.arrow("SELECT item_clicks, weight FROM items ORDER BY rowid")
        query = query_text("release/next_clicks")
        clicks = engine.rows(query, day=day, clicks=SAMPLED_CLICKS, history=lake.settings.features.history)
    popularity, columns = popularity_of(*map(to_floats, items.columns)), np.empty((3, len(clicks)))
    for number, (item, row, history) in enumerate(clicks):
        chances = edge_chances(history)
        columns[:, number] = chances[item], sum(chances.values()), popularity[row]
    return fit_graph_share(*columns)
