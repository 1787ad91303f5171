"""The columns that a home declares in its logs: fields, outcomes' flags, and attributes that are kept as text."""

from collections.abc import Sequence
from dataclasses import dataclass

from coclick.feature_types import feature_type
from coclick.ingest.columns import normalize_name
from coclick.spec.catalog import Catalog

FLAG = "flag"


@dataclass(frozen=True)
class DeclaredColumn:
    name: str  # in the log's table
    origin: str  # in the files
    type: str  # a feature's type, or FLAG
    setting: str
    is_per_item: bool  # so a row that lists item_ids has a list of them

    @property
    def key(self) -> str:
        """What a Delivery records it as. A column with another key is read again."""
        return f"{self.name}={normalize_name(self.origin)}"

    @property
    def unread(self) -> str:
        """A column of staged rows: '' if the cell was parsed, its text if it was not, and NULL if it is empty."""
        return f"unread_{self.name}"

    def parse(self, cell: str, decimal_mark: str = ".") -> str:
        return f"yes_or_no(cell({cell}))" if self.type == FLAG else feature_type(self.type).parse(cell, decimal_mark)

    def merged(self, *values: str) -> str:
        """One value from several, or an aggregate of one. NULL never wins, and the order of the rows is irrelevant."""
        aggregate, scalar = ("max", "greatest") if self.type == FLAG else ("min", "least")
        return f"{aggregate if len(values) == 1 else scalar}({', '.join(values)})"


@dataclass(frozen=True)
class Reading:
    """What one file has in a declared column."""

    parsed: int = 0
    unparsed: int = 0
    example: str | None = None  # of the cells that were not parsed


def declared_columns(catalog: Catalog, log: str) -> list[DeclaredColumn]:
    columns = []
    for feature in (feature for feature in catalog.features if feature.source == log):
        table = {"request": ".request", "impression": ".item"}.get(feature.entity, "")
        setting = f"logs.{log}{table}.{feature.type}"
        columns.append(DeclaredColumn(feature.log_column, feature.origin, feature.type, setting, table == ".item"))
    for outcome in catalog.outcomes if log in ("page_views", "clicks") else ():
        if outcome.column:
            setting = f"outcomes.{outcome.name}.column"
            columns.append(DeclaredColumn(outcome.log_column, outcome.column, FLAG, setting, is_per_item=True))
    return columns


def recipe_of(columns: Sequence[DeclaredColumn]) -> dict[str, dict[str, str]]:
    """What a day's partition records of the columns that it was written with."""
    return {"declared": {column.name: column.key for column in columns}} if columns else {}
