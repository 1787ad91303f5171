"""Which columns hold numbers, and whether a point or a comma marks their decimals."""

from dataclasses import dataclass

from coclick.engines.duckdb import Engine
from coclick.ingest.files import LogFile
from coclick.spec.queries import query_text
from coclick.utils.progress import log, pluralize


@dataclass(frozen=True)
class ColumnProfile:
    """What one column holds: a row of sql/ingest/column_profile.sql."""

    name: str
    numbers: int
    words: int
    word: str | None
    padded: bool
    marks: str  # those that some cell shows to be decimal
    doubtful_point: str | None
    doubtful_comma: str | None


def profile_columns(engine: Engine, cells: str) -> list[ColumnProfile]:
    """Describe each column of a query that gives a `name` and a `value` for every cell."""
    engine.run(f"CREATE OR REPLACE TEMP VIEW surveyed AS {cells}")
    return [ColumnProfile(*row) for row in engine.rows(query_text("ingest/column_profile"))]


def decimal_marks(columns: list[ColumnProfile], file: LogFile, stated: str | None) -> dict[str, str]:
    """What settles 1,234 and 1.234 in each numeric column: the setting, else its other cells, else other columns."""
    marks = {}
    for column in columns:
        if column.word:
            cells = pluralize(column.words, "cell")
            log.warning("%s: %s has no number in %s, such as %r", file.name, column.name, cells, column.word[:50])
        shown = {stated} if stated else set(column.marks or (mark for other in columns for mark in other.marks))
        if len(shown) != 1 and (doubtful := column.doubtful_comma or ("," in column.marks and column.doubtful_point)):
            raise file.unreadable(
                f"the mark in {column.name} = {doubtful} could be for decimals or thousands",
                f'Set logs.{file.log}.decimal_mark to "." or ","',
            )
        marks[column.name] = max(shown, default=".")
    return marks
