"""A Feast compute engine that materialises a generation in bulk, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq
from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.base import ComputeEngine
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.repo_config import FeastConfigBaseModel

from coclick.online.layout import VIEWS
from coclick.online.store import OnlineStore, Rows

ROWS_AT_ONCE = 4096


class BulkEngineConfig(FeastConfigBaseModel):
    type: Literal["coclick.feature_repo.engine.BulkEngine"] = "coclick.feature_repo.engine.BulkEngine"


class BulkEngine(ComputeEngine):
    def materialize(
        self,
        registry: Any,
        tasks: list[MaterializationTask],
        *,
        store: OnlineStore,
        files: Sequence[Path],
        generation: str,
        advance: Callable[[float], None],
    ) -> list[LocalMaterializationJob]:
        """Write the tasks' views, which share the table in `files`, in one pass over it."""
        views = [task.feature_view.name for task in tasks]
        columns = [VIEWS[views[0]].keys[1], *(feature for view in views for feature in VIEWS[view].features)]

        def encoded() -> Iterator[Rows]:
            for path in files:
                with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                    for batch in file.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False):
                        yield Rows.encode(batch, views, generation)
                        advance(len(batch))

        store.write(_one_ahead(encoded()))
        return [LocalMaterializationJob(f"{view}-{generation}", MaterializationJobStatus.SUCCEEDED) for view in views]

    def update(self, *objects: Any, **named: Any) -> None:
        """It has no resources to set up."""

    def teardown_infra(self, *objects: Any, **named: Any) -> None:
        """Nor any to remove."""


def _one_ahead(batches: Iterator[Rows]) -> Iterator[Rows]:
    """Encode the next batch while this one is being written."""
    with ThreadPoolExecutor(1) as encoder:
        coming = encoder.submit(next, batches, None)
        while rows := coming.result():
            coming = encoder.submit(next, batches, None)
            yield rows
