"""Whether the rows that proposed settings give could be right. An absurd result names the column to suspect."""

from coclick.engines.duckdb import Engine
from coclick.ingest.columns import LAYOUTS
from coclick.ingest.parsing.rows import BLANK
from coclick.onboarding.file_group import ID_LIST
from coclick.onboarding.findings import Findings, Sample
from coclick.spec.queries import query_text

MAX_QUARANTINED = 0.5
MIN_FOUND = 0.02
LABELLED_ID = r".+[-:_][01]"
SPLIT_LABELS = (
    "SELECT *, entry[:-3] AS item_id, entry[-1] AS clicked FROM (SELECT *, unnest(string_split(COLUMN, ' ')) AS entry, "
    "generate_subscripts(string_split(COLUMN, ' '), 1) AS position FROM source)"
)


def check_rows(engine: Engine, log: str, findings: Findings) -> None:
    """Of a log's staged rows."""
    rows, usable, reason, at_midnight, listed, labelled, endings, example = engine.row(
        f"""
        SELECT
            count(*), count_if(reason IS NULL), mode(reason),
            bool_and(event_time = date_trunc('day', event_time) OR epoch(event_time) % 86400 = 0),
            avg(regexp_full_match(item_id, $list)::INTEGER), bool_and(regexp_full_match(item_id, $labelled)),
            count(DISTINCT item_id[-1]), min(item_id)
        FROM staged_{log} WHERE reason IS DISTINCT FROM '{BLANK}'""",
        list=ID_LIST,
        labelled=LABELLED_ID,
    )
    if rows and usable < (1 - MAX_QUARANTINED) * rows:
        column = next((name for name in LAYOUTS[log].names if name in reason), "item_id")
        problem = f"{rows - usable:,} of the {rows:,} rows of {log} that were tried would be quarantined: {reason}."
    elif at_midnight:
        column, problem = "event_time", f"Every time in {log} is at midnight, so event_time seems to be only a date."
    elif listed and listed > 0.5:
        column, problem = "item_id", f"The item ids of {log} look like lists, such as {example[:50]}."
    elif labelled and endings == 2 and log == "page_views":
        source = findings.logs[log]["columns"].get("item_ids", "item_ids")
        findings.problems.insert(
            0,
            f"The ids in {log} end in a label, as in {example[:50]}, so both it and the clicks need a query, such as "
            f'query = "{SPLIT_LABELS.replace("COLUMN", source)}".',
        )
        return
    else:
        return
    findings.problems.append(f"{problem} Set {column} under [logs.{log}.columns], or give the log a `query`.")
    findings.suspects.append((log, column))


def check_labels(engine: Engine, findings: Findings, is_complete: bool) -> None:
    """Of the staged clicks and pages together. Unless the sample `is_complete`, a click's page may be outside it."""
    minutes = engine.settings.features.attribution_minutes
    findings.sample = sample = Sample(*engine.row(query_text("ingest/trial"), attribution_minutes=minutes))
    (all_clicks,) = engine.row("SELECT count(*) FROM staged_clicks WHERE reason IS NULL")
    if not all_clicks or not sample.impressions:
        log = "page_views" if all_clicks else "clicks"
        problem, suspects = f"No row is in {log}. Check its `where`, `query` and `clicked`.", [("clicks", "clicked")]
    elif sample.clicked == sample.impressions:
        problem = (
            "Every impression would count as a click. Tell them apart with `clicked` or `where` under [logs.clicks]."
        )
        suspects = [("clicks", "clicked")]
    elif is_complete and sample.found < MIN_FOUND * max(sample.clicks, 1):
        problem = (
            f"Only {sample.found:,} of {sample.clicks or all_clicks:,} clicks find their page. Check that both logs "
            "have the same request_id, user_id and item_id, and that their times are in the same zone."
        )
        suspects = [("clicks", "request_id")]
    else:
        return
    findings.problems.append(problem)
    findings.suspects += suspects
