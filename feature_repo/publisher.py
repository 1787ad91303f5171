"""Registering the definitions with Feast, and writing a generation to the online store through it."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from feast import FeatureStore, RepoConfig
from feast.infra.common.materialization_job import MaterializationTask
from google.protobuf.message import DecodeError

from coclick.errors import Unavailable
from coclick.feature_repo.definitions import define
from coclick.feature_repo.engine import BulkEngineConfig
from coclick.online.base import OnlineStore
from coclick.spec.feature_views import PROJECT, VIEWS


class Publisher:
    def __init__(self, store: OnlineStore, config: dict[str, Any], repository: Path) -> None:
        self.store, self.definitions = store, define()
        self.views = {name: self.definitions[f"{name}_view"] for name in VIEWS}
        self._config = RepoConfig(**config, batch_engine=BulkEngineConfig().model_dump(), repo_path=repository)

    @cached_property
    def feast(self) -> FeatureStore:
        return FeatureStore(repo_path=str(self._config.repo_path), config=self._config)

    def register(self) -> bool:
        """Apply the definitions, and return whether no view was missing. Feast deletes a removed view's rows."""
        try:
            try:
                registered = {view.name for view in self.feast.list_feature_views()}
            except DecodeError:
                Path(self._config.repo_path, self._config.registry.path).unlink()
                vars(self).pop("feast", None)
                registered = set()
            self.feast.apply(list(self.definitions.values()))
        except sa.exc.OperationalError as error:
            raise Unavailable(f"Feast's registry cannot be used: {str(error.orig).splitlines()[0]}.") from None
        return not registered or registered >= VIEWS.keys()

    def create_tables(self) -> None:
        """Whatever the registry says, since `feast teardown` may have deleted the store's file."""
        self.feast.provider.update_infra(PROJECT, [], list(self.views.values()), [], [], partial=True)

    def publish(self, table: str, paths: Sequence[Path], generation: str, advance: Callable[[float], None]) -> None:
        now = datetime.now(UTC)
        tasks = [
            MaterializationTask(PROJECT, self.views[name], now, now) for name in VIEWS if VIEWS[name].table == table
        ]
        self.feast.provider.batch_engine.materialize(
            self.feast.registry, tasks, store=self.store, files=paths, generation=generation, advance=advance
        )
