"""Writing a table's files to the online store. Feast is not imported, so that Spark's executors need not load it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from coclick.online import open_store
from coclick.online.base import OnlineStore, Rows
from coclick.settings import Settings
from coclick.spec.feature_views import View
from coclick.utils.network import is_loopback_url
from coclick.utils.prefetch import prefetch

BATCH_ROWS = 4096
# A row with a counter by user can be a hundred times as large as one without.
LARGE_ROWS_PER_BATCH = 1024
ROW_GROUPS_PER_TASK = 4


class Part(NamedTuple):
    path: Path
    row_groups: range | None = None


def write_files(
    store: OnlineStore, files: Sequence[Path], views: dict[str, View], generation: str, advance: Callable[[float], None]
) -> None:
    """Write views that share the table in `files`, in one pass over it."""
    if not executors_reach_store(store.settings):
        store.features.write(prefetch(_encode(list(map(Part, files)), views, generation, advance)))
        return
    from coclick.engines.parallel import map_in_parallel
    from coclick.engines.spark.tasks import map_on_executors

    parts = []
    for path in files:
        groups = range(pq.read_metadata(path).num_row_groups)
        parts += [Part(path, groups[first : first + ROW_GROUPS_PER_TASK]) for first in groups[::ROW_GROUPS_PER_TASK]]
    write_part = partial(_write_part, store.settings, views, generation)
    advance(sum(map_in_parallel(partial(map_on_executors, store.settings), write_part, parts)))


def executors_reach_store(settings: Settings) -> bool:
    """SQLite has one writer, on the home's host. On a remote executor, a loopback address is a different Redis."""
    if settings.engine != "spark" or not settings.online_store:
        return False
    return settings.spark.is_on_this_machine or not is_loopback_url(settings.online_store.get_secret_value())


def _write_part(settings: Settings, views: dict[str, View], generation: str, part: Part) -> float:
    written: list[float] = []
    open_store(settings).features.write(prefetch(_encode([part], views, generation, written.append)))
    return sum(written)


def _encode(
    parts: list[Part], views: dict[str, View], generation: str, advance: Callable[[float], None]
) -> Iterator[Rows]:
    first, features = (
        next(iter(views.values())),
        {n: kind for view in views.values() for n, kind in view.features.items()},
    )
    columns = ["key", "counter"] if first.key_parts else [first.keys[1], *features]
    batch_rows = LARGE_ROWS_PER_BATCH if any(kind.endswith("[])") for kind in features.values()) else BATCH_ROWS
    for path, row_groups in parts:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_rows, row_groups, columns, use_threads=False):
                yield Rows.encode(batch, views, generation)
                advance(len(batch))
