"""The lake as `coclick sql` shows it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.catalog import Catalog
from coclick.spec.queries import query_text
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.tables import user_features
from coclick.utils.files import atomic_write

CLICK_COLUMNS = "day, request_id, user_id, event_time, item_id, query, revenue, order_value"
SECOND_VIEWS = {"samples": "sample_pages"}


def query_lake(settings: Settings, query: str, limit: int | None = None) -> pa.Table:
    """Run a read-only query."""
    with _result_of(settings, query) as result:
        return (result.limit(limit) if limit else result).to_arrow_table()


def write_query(settings: Settings, query: str, path: Path) -> None:
    """Stream a query's rows to a file, which is replaced only if the query succeeds."""
    require_output(settings, path, ".parquet", ".csv")
    with _result_of(settings, query) as result:
        write_rows(result, path)


def write_rows(rows: duckdb.DuckDBPyRelation, path: Path) -> None:
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".csv":
            rows.write_csv(str(draft.absolute()), header=True, use_tmp_file=False)
        else:
            rows.write_parquet(str(draft.absolute()), compression="zstd", use_tmp_file=False)


def require_output(settings: Settings, path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise CoclickError(f"Cannot write {path}: name a file that ends in {' or '.join(suffixes)}.")
    for folder in (settings.home / "lake", settings.logs_path):
        if isinstance(folder, Path) and folder != settings.home and path.resolve().is_relative_to(folder.resolve()):
            raise CoclickError(f"Cannot write {path}: Coclick reads the files in {folder}. Name another folder.")


def _views(catalog: Catalog) -> dict[str, str]:
    """Every other table is shown as it is stored."""
    flags = "".join(f", {outcome.log_column}" for outcome in catalog.outcomes if outcome.column)
    declared = "".join(
        f", unnest({each.column}) AS {each.column}" if each.entity == "impression" else f", {each.column}"
        for each in catalog.features
        if each.entity != "item"
    )
    return {
        "clicks": f"SELECT {CLICK_COLUMNS}{flags} FROM stored_clicks",
        "edges": "FROM stored_edges WHERE item_id < neighbor_id",
        "quarantine": f"SELECT * REPLACE (nullif(day, '{UNDATED}') AS day) FROM stored_quarantine",
        "samples": query_text("views/samples").replace(" FROM ", f"{declared} FROM "),
        "sample_pages": "FROM stored_samples",
    }


@contextmanager
def _result_of(settings: Settings, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    lake = Lake(settings)
    views = _views(lake.catalog)
    with connect(settings) as engine:
        # Opening a table reads a file's footer, so only those that the query mentions are opened.
        for table in lake.catalog.schemas:
            is_used = re.search(
                rf"\b({table}|{SECOND_VIEWS.get(table, table)}|show|information_schema)\b", query, re.IGNORECASE
            )
            lake.expose(engine, table, None if is_used else [], view=f"stored_{table}" if table in views else table)
        for table, view in views.items():
            engine.run(f"CREATE VIEW {table} AS {view}")
        if re.search(r"\buser_features\b", query, re.IGNORECASE):
            days = user_features.days_with_features(lake)
            engine.run(f"CREATE OR REPLACE VIEW user_features AS {user_features.query_for_days(lake, days)}")
        try:
            statements = engine.connection.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise CoclickError("`coclick sql` runs one SELECT. The lake is changed only by `coclick run`.")
            yield engine.connection.sql(query)
        except duckdb.CatalogException as error:
            raise CoclickError(
                f"{str(error).splitlines()[0]} The tables are {', '.join(lake.catalog.schemas)}."
            ) from None
        except duckdb.Error as error:
            raise CoclickError(str(error)) from None
