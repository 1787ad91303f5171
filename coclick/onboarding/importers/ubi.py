"""OpenSearch User Behavior Insights 1.3: queries and events, as JSON documents or in the bulk format."""

from coclick.onboarding.importers.conversion import Conversion, Tally
from coclick.spec.queries import query_text


def convert(conversion: Conversion) -> list[Tally]:
    conversion.load_json()
    records = f"CREATE TEMP TABLE records AS {query_text('importers/ubi/records')}"
    conversion.engine.run(records, clicks=list(conversion.options.clicks))
    for log in ("clicks", "page_views", "candidates"):
        conversion.write(f"{log}/ubi.parquet", query_text(f"importers/ubi/{log}"))
    return conversion.tally("records")
