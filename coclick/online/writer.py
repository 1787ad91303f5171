"""Writing to the online store, through Feast."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import yaml
from feast import FeatureStore, RepoConfig
from feast.protos.feast.types import Value_pb2
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import Array, Float64, Int64, Map, String

from coclick.feature_repo.definitions import define
from coclick.online.layout import VIEWS, value_schema_file
from coclick.online.store import OnlineStore
from coclick.settings import Settings

REPOSITORY = files("coclick") / "feature_repo"

# Feast's own conversion goes through pandas, and turns an empty list inside a list into null.
ENCODERS: dict[Any, Callable[[Any], Any]] = {
    String: lambda text: Value(string_val=text),
    Int64: lambda number: Value(int64_val=number),
    Float64: lambda number: Value(double_val=number),
    Array(String): lambda texts: Value(string_list_val={"val": texts}),
    Array(Int64): lambda numbers: Value(int64_list_val={"val": numbers}),
    Array(Array(String)): lambda lists: Value(list_val={"val": [{"string_list_val": {"val": each}} for each in lists]}),
    Map: lambda pairs: Value(
        map_val={"val": {key: ENCODERS[String if isinstance(each, str) else Float64](each) for key, each in pairs}}
    ),
}


class FeastWriter:
    def __init__(self, settings: Settings) -> None:
        """Give the home its Feast repository, and register the definitions."""
        repository = settings.home / "feature_repo"
        config = yaml.safe_load((REPOSITORY / "feature_store.yaml").read_text(encoding="utf-8"))
        store = OnlineStore(settings)
        config["registry"]["path"] = str(sa.URL.create("sqlite", database=str(settings.home / "registry.db")))
        config["online_store"]["path"] = str(store.path)
        _put(repository / "feature_store.yaml", yaml.safe_dump(config, sort_keys=False).encode())
        _put(repository / "repo.py", (REPOSITORY / "repo.py").read_bytes())

        store.prepare()
        self.feast = FeatureStore(config=RepoConfig(**config, repo_path=repository))
        definitions = define(settings.home)
        self.feast.apply(list(definitions.values()))
        self.views = {name: definitions[f"{name}_view"] for name in VIEWS}
        _put(value_schema_file(settings), Value_pb2.DESCRIPTOR.serialized_pb)

    def write(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        """Write rows that hold a view's keys and features, in one transaction."""
        view, keys, now = self.views[name], VIEWS[name].keys, datetime.now(UTC)
        encoders = {field.name: ENCODERS[field.dtype] for field in view.features}
        encoded = [
            (
                EntityKey(join_keys=keys, entity_values=[Value(string_val=row[key]) for key in keys]),
                {feature: encode(row[feature]) for feature, encode in encoders.items()},
                now,
                None,
            )
            for row in rows
        ]
        self.feast.provider.online_write_batch(self.feast.config, view, encoded, None)


def _put(path: Path, content: bytes) -> None:
    """Replace a file whole, so that no reader finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(content)
    draft.replace(path)
