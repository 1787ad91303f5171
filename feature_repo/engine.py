"""A Feast compute engine that materialises a generation in bulk, a batch of rows at a time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.base import ComputeEngine
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.repo_config import FeastConfigBaseModel

from coclick.online.base import OnlineStore
from coclick.online.bulk_write import write_files
from coclick.spec.feature_views import View


class BulkEngineConfig(FeastConfigBaseModel):
    type: Literal["coclick.feature_repo.engine.BulkEngine"] = "coclick.feature_repo.engine.BulkEngine"


class BulkEngine(ComputeEngine):
    def materialize(
        self,
        registry: Any,
        tasks: list[MaterializationTask],
        *,
        store: OnlineStore,
        views: dict[str, View],
        files: Sequence[Path],
        generation: str,
        advance: Callable[[float], None],
    ) -> list[LocalMaterializationJob]:
        write_files(store, files, views, generation, advance)
        return [LocalMaterializationJob(f"{view}-{generation}", MaterializationJobStatus.SUCCEEDED) for view in views]

    def update(self, *args: Any, **kwargs: Any) -> None:
        """It has no resources to set up."""

    def teardown_infra(self, *args: Any, **kwargs: Any) -> None:
        """It has no resources to remove."""
