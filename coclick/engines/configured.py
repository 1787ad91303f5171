"""The engine that the settings choose."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from coclick.engines.base import TableEngine
from coclick.engines.duckdb import connect
from coclick.engines.parallel import ParallelMap
from coclick.settings import Settings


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
