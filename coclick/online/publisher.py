"""Writing a generation to the online store, through Feast."""

import shutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import sqlalchemy as sa
import yaml
from feast import FeatureStore, RepoConfig
from feast.infra.common.materialization_job import MaterializationTask
from feast.protos.feast.types import Value_pb2

from coclick.errors import Unavailable
from coclick.feature_repo.definitions import define
from coclick.feature_repo.engine import BulkEngineConfig
from coclick.online.layout import PROJECT, VIEWS, linked_features, value_schema_file
from coclick.online.store import OnlineStore
from coclick.storage.files import put

REPOSITORY = files("coclick") / "feature_repo"


class Publisher:
    def __init__(self, store: OnlineStore) -> None:
        """Give the home its Feast repository, and register the definitions."""
        self.store, settings = store, store.settings
        repository = settings.home / "feature_repo"
        config = yaml.safe_load((REPOSITORY / "feature_store.yaml").read_text(encoding="utf-8"))
        config["registry"]["path"] = settings.database_url("registry")
        config["online_store"] = store.feast_config()
        config["offline_store"]["home"] = str(settings.home)
        text = yaml.safe_dump(config, sort_keys=False)
        has_password = "password=" in text or sa.make_url(config["registry"]["path"]).password
        put(repository / "feature_store.yaml", text.encode(), private=bool(has_password))
        # Without the offline store, so that a stock client needs nothing of Coclick's.
        config["offline_store"] = {"type": "duckdb"}
        put(repository / "online.yaml", yaml.safe_dump(config, sort_keys=False).encode(), private=bool(has_password))
        shutil.rmtree(linked_features(settings), ignore_errors=True)
        put(repository / "repo.py", (REPOSITORY / "repo.py").read_bytes())

        store.prepare()
        definitions = define()
        self.views = {name: definitions[f"{name}_view"] for name in VIEWS}
        engine = BulkEngineConfig().model_dump()
        try:
            self.feast = FeatureStore(config=RepoConfig(**config, batch_engine=engine, repo_path=repository))
            self.feast.apply(list(definitions.values()))
        except sa.exc.OperationalError as error:
            raise Unavailable(f"Feast's registry cannot be used: {str(error.orig).splitlines()[0]}.") from None
        put(value_schema_file(settings), Value_pb2.DESCRIPTOR.serialized_pb)

    def publish(self, table: str, paths: Sequence[Path], generation: str, advance: Callable[[float], None]) -> None:
        now = datetime.now(UTC)
        tasks = [
            MaterializationTask(PROJECT, self.views[name], now, now) for name in VIEWS if VIEWS[name].table == table
        ]
        self.feast.provider.batch_engine.materialize(
            self.feast.registry, tasks, store=self.store, files=paths, generation=generation, advance=advance
        )
