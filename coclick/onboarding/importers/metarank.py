"""Metarank's events: rankings, interactions, and the fields of items and users."""

from coclick.ingest.columns import LAYOUTS
from coclick.onboarding.importers.conversion import Conversion, Tally
from coclick.spec.queries import query_text
from coclick.spec.schemas import ATTRIBUTE_LOGS


def convert(conversion: Conversion) -> list[Tally]:
    engine = conversion.engine
    conversion.load_json()
    records = f"CREATE TEMP TABLE records AS {query_text('importers/metarank/records')}"
    engine.run(records, clicks=list(conversion.options.clicks))
    for log, columns in {"clicks": "item_id", "page_views": "item_ids"}.items():
        query = f"SELECT request_id, user_id, event_time, {columns}, query FROM records WHERE outcome = '{log}'"
        conversion.write(f"{log}/metarank.parquet", query)
    for log in ATTRIBUTE_LOGS:
        (key,) = LAYOUTS[log].required
        for (day,) in engine.rows(f"SELECT DISTINCT day FROM records WHERE outcome = '{log}'"):
            conversion.write(f"{log}/{day}.jsonl", query_text("importers/metarank/snapshot"), log=log, key=key, day=day)
    return conversion.tally("records")
