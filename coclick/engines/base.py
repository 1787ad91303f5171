from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from coclick.engines.duckdb import Engine


class TableEngine(Protocol):
    """The operations needed to build a table. Queries are in DuckDB's dialect."""

    @property
    def local(self) -> Engine:
        """DuckDB in this process, with the same views."""

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None: ...

    def register(self, view: str, rows: pa.Table) -> None: ...

    def arrow(self, query: str, **values: Any) -> pa.Table: ...

    def rows(self, query: str, **values: Any) -> list[Any]: ...

    def copy(self, query: str, table: str, path: Path, /, **values: Any) -> list[Path]:
        """Write the rows, in order, as Parquet files beside `path` whose names begin with its stem."""
