"""For each outcome, the table of the impressions that it is attributed to."""

from coclick.spec.features import OutcomeSpec
from coclick.spec.queries import query_text
from coclick.spec.tables import Table

COLUMNS = "page_day DATE, request_id VARCHAR, user_id VARCHAR, item_id VARCHAR, value DOUBLE"


def outcome_table(outcome: OutcomeSpec) -> Table:
    if outcome.column:
        reads = {"page_views": "D", "clicks": "D", "pages": "D-1..D", "behaviour": "D"}
        query = f"""
            WITH flagged_views AS (SELECT * FROM page_views WHERE {outcome.log_column}),
            flagged_clicks AS (SELECT * FROM clicks WHERE {outcome.log_column})
            SELECT * FROM ({query_text("declared/outcome_from_flag")})"""
        return Table(name=outcome.table, stage="features", reads=reads, gives=COLUMNS, query=query)
    # One more day, since a change of the clocks makes a day 23 hours long.
    window = f"D-{outcome.window_days + 1}..D"
    return Table(
        name=outcome.table,
        stage="features",
        reads={outcome.log: "D", "pages": window, "behaviour": window},
        gives=COLUMNS,
        parameters={"attribution_minutes": "features.attribution_minutes"},
        constants={"window_days": outcome.window_days},
        query=f"WITH events AS (SELECT * FROM {outcome.log}) SELECT * FROM ({query_text('declared/outcome_from_log')})",
    )
