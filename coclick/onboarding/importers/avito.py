"""The files of the Avito Context Ad Clicks competition, which the DCIN paper used."""

import re
from collections.abc import Sequence

from coclick.errors import CoclickError
from coclick.ingest.columns import column_index
from coclick.ingest.readers import reporting_errors
from coclick.ingest.readers.delimited import Delimited
from coclick.ingest.readers.text import plain_text
from coclick.onboarding.importers.conversion import Conversion, Tally
from coclick.settings.logs import Log
from coclick.spec.queries import query_text
from coclick.utils.progress import track

# The paper's sizes on this data. Its histories include the same day's clicks.
FEATURES = {"history": 5, "page_context": 5, "candidates": 20, "freshness": "realtime"}

FILES = {
    "SearchInfo": ("SearchID", "SearchDate", "UserID", "SearchQuery"),
    "trainSearchStream": ("SearchID", "AdID", "Position", "IsClick"),
    "AdsInfo": ("AdID", "CategoryID", "Price"),
}


def convert(conversion: Conversion) -> list[Tally]:
    engine = conversion.engine
    tally = [malformed for name in FILES if (malformed := _load(conversion, name)).records]
    for table in ("searches", "shown", "ads"):
        query = f"CREATE TEMP TABLE {table} AS {query_text(f'importers/avito/{table}')}"
        engine.run(query, users=conversion.options.users)
        tally += conversion.tally(table)
    engine.run("; ".join(f"DROP TABLE {name}" for name in FILES))

    conversion.write("items/ads.parquet", "SELECT item_id, category_id, price FROM ads WHERE outcome = 'items'")
    engine.run("CREATE TEMP TABLE together (item_id VARCHAR, other VARCHAR, pages BIGINT)")
    days = engine.rows("SELECT DISTINCT day FROM shown WHERE day IS NOT NULL ORDER BY day")
    for (day,) in track(days, "Writing days"):
        engine.run("CREATE OR REPLACE TEMP TABLE today AS FROM shown WHERE day = $day", day=day)
        request = "request_id, user_id, event_time, item_id"
        conversion.write(f"page_views/{day}.parquet", f"SELECT {request}, position, query, context_only FROM today")
        conversion.write(f"clicks/{day}.parquet", f"SELECT {request} FROM today WHERE clicked")
        candidates = query_text("importers/avito/candidates")
        conversion.write(f"candidates/{day}.parquet", candidates, candidates=FEATURES["candidates"])
        # Today's pages are added last, so that they affect only later days' candidates.
        engine.run(f"CREATE OR REPLACE TEMP TABLE together AS {query_text('importers/avito/together')}")
    return tally


def _text(column: str, index: int) -> str:
    text = f"cell(unquoted(c{index}))"
    # Avito's ids are whole numbers, which pandas saves as floats where a column has a null.
    return f"CASE WHEN ends_with({text}, '.0') THEN {text}[:-3] ELSE {text} END" if column.endswith("ID") else text


def _load(conversion: Conversion, name: str) -> Tally:
    """Read the columns that we use into a table of the file's name, and count the rows that cannot be split."""
    engine = conversion.engine

    def find_columns(header: Sequence[str]) -> dict[str, int]:
        return {column: index for column in FILES[name] if (index := column_index(column, header)) is not None}

    files = [
        file for file in conversion.files() if re.fullmatch(rf"(?i){name}\.tsv(\.gz|\.zst|\.bz2)?", file.path.name)
    ]
    if not files:
        raise CoclickError(f"There is no {name}.tsv in {conversion.source}. Name the folder with the unpacked files.")
    with reporting_errors(file := files[0]):
        # Titles and queries may hold unbalanced quotes.
        reader = Delimited(engine, file, plain_text(file, "utf-8", engine.scratch), find_columns, Log(quotes=False))
        indexes = find_columns(reader.header)
        if missing := [column for column in FILES[name] if column not in indexes]:
            raise file.unreadable(f"it has no column {', '.join(missing)}", "Check that it is Avito's file")
        columns = ", ".join(f"{_text(column, index)} AS {column}" for column, index in indexes.items())
        engine.run(f"CREATE TEMP TABLE {name} AS SELECT {columns} FROM ({reader.cells(indexes.values())})")
    return Tally(f"row of {name}", "left out: malformed", len(reader.malformed()))
