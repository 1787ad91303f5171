"""Which columns hold numbers, and whether a point or a comma marks their decimals."""

from dataclasses import dataclass

from coclick.engines.duckdb import Engine
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import section_of
from coclick.spec.queries import query_text
from coclick.utils.progress import log, pluralize


@dataclass(frozen=True)
class ColumnProfile:
    """What one column holds: a row of sql/ingest/column_profile.sql."""

    name: str
    numbers: int
    non_numbers: int
    example: str | None  # of a non-number
    padded: bool
    marks: str  # the marks that some cell proves to be decimal
    ambiguous_point: str | None
    ambiguous_comma: str | None


def profile_columns(engine: Engine, cells: str) -> list[ColumnProfile]:
    """Describe each column of a query that gives a `name` and a `value` for every cell."""
    engine.run(f"CREATE OR REPLACE TEMP VIEW profiled_cells AS {cells}")
    return [ColumnProfile(*row) for row in engine.rows(query_text("ingest/column_profile"))]


def decimal_marks(columns: list[ColumnProfile], file: LogFile, setting: str | None) -> dict[str, str]:
    """Each numeric column's decimal mark: from the setting, else from its own cells, else from other columns."""
    marks = {}
    for column in columns:
        if column.example:
            cells = pluralize(column.non_numbers, "cell")
            log.warning("%s: %s has no number in %s, such as %r", file.name, column.name, cells, column.example[:50])
        possible = {setting} if setting else set(column.marks or (mark for other in columns for mark in other.marks))
        ambiguous = column.ambiguous_comma or ("," in column.marks and column.ambiguous_point)
        if len(possible) != 1 and ambiguous:
            raise file.unreadable(
                f"the mark in {column.name} = {ambiguous} could be for decimals or thousands",
                f'Set {section_of(file.log)}.decimal_mark to "." or ","',
            )
        marks[column.name] = max(possible, default=".")
    return marks
