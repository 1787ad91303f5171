"""Registering the definitions with Feast, and writing a generation to the online store through it."""

import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from feast import FeatureStore, RepoConfig
from feast.infra.common.materialization_job import MaterializationTask
from google.protobuf.message import DecodeError

from coclick.errors import Unavailable
from coclick.feature_repo.declared import Declared
from coclick.feature_repo.definitions import define, lake_table
from coclick.feature_repo.engine import BulkEngineConfig
from coclick.online.base import OnlineStore
from coclick.spec.feature_views import PROJECT, View, views_of
from coclick.spec.features import Feature
from coclick.utils.progress import log

APPLY_SECONDS = 300


class Publisher:
    def __init__(self, store: OnlineStore, config: dict[str, Any], repository: Path) -> None:
        self.store, self.repository, self.views = store, repository, dict[str, Any]()
        self._config = RepoConfig(**config, batch_engine=BulkEngineConfig().model_dump(), repo_path=repository)

    @cached_property
    def feast(self) -> FeatureStore:
        return FeatureStore(repo_path=str(self._config.repo_path), config=self._config)

    def register(self, required: Collection[str]) -> bool:
        """Apply the definitions. False if a required view was missing, since Feast deletes a removed view's rows."""
        definitions = define(Declared.read(self.repository))
        try:
            try:
                registered = {view.name: view for view in self.feast.list_feature_views()}
            except DecodeError:
                Path(self.repository, self._config.registry.path).unlink()
                vars(self).pop("feast", None)
                registered = {}
            self.feast.apply(list(definitions.values()))
            for name, view in registered.items():
                is_counter = lake_table(view) == name
                if is_counter and f"{name}_view" not in definitions:
                    self.feast.registry.delete_feature_view(name, PROJECT)
                    self.feast.registry.delete_data_source(name, PROJECT)
        except sa.exc.OperationalError as error:
            raise Unavailable(f"Feast's registry cannot be used: {str(error.orig).splitlines()[0]}.") from None
        if not registered:
            self._apply_other_files()
        return not registered or registered.keys() >= set(required)

    def create_tables(self, features: Sequence[Feature]) -> None:
        """Whatever the registry says, since `feast teardown` may have deleted the store's file."""
        definitions = define(Declared.of(features, []))
        self.views = {name: definitions[f"{name}_view"] for name in views_of(features)}
        views = {view.name: view for view in self.feast.list_feature_views()} | self.views
        self.feast.provider.update_infra(PROJECT, [], list(views.values()), [], [], partial=True)

    def publish(
        self, views: dict[str, View], paths: Sequence[Path], generation: str, advance: Callable[[float], None]
    ) -> None:
        """Write views that share a table."""
        now = datetime.now(UTC)
        tasks = [MaterializationTask(PROJECT, self.views[name], now, now) for name in views]
        options = {"store": self.store, "views": views, "files": paths, "generation": generation, "advance": advance}
        self.feast.provider.batch_engine.materialize(self.feast.registry, tasks, **options)

    def _apply_other_files(self) -> None:
        """A new registry lacks the team's own definitions. Their code runs apart, so that it cannot fail a run."""
        if not set(self.repository.rglob("*.py")) - {self.repository / "repo.py"}:
            return
        command = [sys.executable, "-c", "from feast.cli.cli import cli; cli()", "apply"]
        try:
            subprocess.run(command, cwd=self.repository, capture_output=True, timeout=APPLY_SECONDS, check=True)
        except subprocess.SubprocessError:
            log.warning("The other definitions in %s are not registered. Run `feast apply` there.", self.repository)
