"""DuckDB, in memory and private to one step, so that steps never contend for file locks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pydantic import ByteSize, TypeAdapter

from coclick.engines.sql import scan_query, typed_query
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.catalog import Catalog, catalog_of
from coclick.spec.queries import literal
from coclick.utils import resources
from coclick.utils.scratch import scratch_folder

_bytes = TypeAdapter(ByteSize).validate_python


@dataclass(frozen=True)
class Engine:
    connection: duckdb.DuckDBPyConnection
    scratch: Path
    settings: Settings

    @cached_property
    def catalog(self) -> Catalog:
        return catalog_of(self.settings)

    def run(self, query: str, **values: Any) -> duckdb.DuckDBPyConnection:
        """Run a query, binding only the values that it uses as $parameters."""
        parameters = self.connection.extract_statements(query)[-1].named_parameters if values else ()
        return self.connection.execute(query, {name: value for name, value in values.items() if name in parameters})

    def rows(self, query: str, **values: Any) -> list[Any]:
        return self.run(query, **values).fetchall()

    def row(self, query: str, **values: Any) -> Any:
        return self.rows(query, **values)[0]

    def arrow(self, query: str, **values: Any) -> pa.Table:
        return self.run(query, **values).to_arrow_table()

    def register(self, view: str, rows: pa.Table) -> None:
        self.connection.register(view, rows)

    @property
    def local(self) -> Engine:
        return self

    @property
    def memory_bytes(self) -> int:
        return _bytes(self.row("SELECT current_setting('memory_limit')")[0])

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None:
        scan = scan_query(self.catalog.schema(table), paths, self.catalog.numbered(table))
        self.connection.execute(f"CREATE OR REPLACE VIEW {view} AS {scan}")

    def copy(self, query: str, table: str, path: Path, /, **values: Any) -> list[Path]:
        options = f"FORMAT parquet, ROW_GROUP_SIZE {self.catalog.row_group_rows(table)}"
        self.run(f"COPY ({typed_query(self.catalog.schema(table), query)}) TO {literal(path)} ({options})", **values)
        return [path]


@contextmanager
def connect(settings: Settings, memory_share: float = 1) -> Iterator[Engine]:
    with scratch_folder(settings.home) as scratch:
        config: dict[str, Any] = {"temp_directory": str(scratch), "autoinstall_known_extensions": False}
        memory = _bytes(settings.memory) if settings.memory else 0.8 * resources.memory_bytes()
        config |= {"memory_limit": f"{memory * memory_share:.0f}B", "threads": resources.cores()}
        with duckdb.connect(config=config) as connection:
            connection.execute(f"SET TimeZone = {literal(settings.timezone.key)}; SET enable_progress_bar = false")
            try:
                yield Engine(connection, scratch, settings)
            except duckdb.OutOfMemoryException as error:
                cause = str(error).splitlines()[0]
                raise CoclickError(f"{cause}. Raise the `memory` setting, or use a larger machine.") from None
