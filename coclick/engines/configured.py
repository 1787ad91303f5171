"""The engine that the settings choose."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from coclick.engines.duckdb import Engine, connect
from coclick.engines.parallel import ParallelMap
from coclick.settings import Settings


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


@contextmanager
def connect_for_tables(settings: Settings) -> Iterator[TableEngine]:
    with connect(settings) as local:
        if settings.engine == "duckdb":
            yield local
            return
        from coclick.engines.spark.engine import connect_spark

        with connect_spark(settings, local) as engine:
            yield engine


def cluster_map(settings: Settings) -> ParallelMap | None:
    """A `map` that runs on Spark's executors, or None if the work stays in this process."""
    if settings.engine != "spark":
        return None
    from coclick.engines.spark.tasks import map_on_executors

    return partial(map_on_executors, settings)
