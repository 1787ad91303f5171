"""Items' titles, where an attribute has them."""

from collections.abc import Iterable

from coclick.engines.duckdb import connect
from coclick.report.inputs import inputs_of
from coclick.spec.features import identifier_of
from coclick.storage.lake import Lake

# In order of preference.
TITLE_NAMES = ("title", "item_title", "product_title", "name", "item_name", "product_name", "headline", "caption")


def item_titles(lake: Lake, ids: Iterable[str]) -> dict[str, str]:
    """An item without a title has its id."""
    titles, last = {item: item for item in ids}, sorted(lake.partitions["item_features"])[-1:]
    texts = {
        identifier_of(each.name): each.sql
        for each in inputs_of(lake, last)
        if each.source == "items" and each.type in ("text", "categorical")
    }
    if column := next((texts[name] for name in TITLE_NAMES if name in texts), None):
        with connect(lake.settings) as engine:
            lake.expose(engine, "item_features", last)
            query = f"SELECT item_id, {column} AS title FROM item_features WHERE item_id IN $ids AND title <> ''"
            titles |= engine.rows(query, ids=list(titles))
    return titles
