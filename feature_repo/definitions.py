"""Entities, feature views, and a feature service for each model.

`generation` is part of every key. Online it names one published version of a day, and `release:generation` says which
is live. Offline it is the day of the request, as YYYY-MM-DD.
"""

from typing import Any

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float64, Int64, Map, String

from coclick.feature_repo.declared import Declared
from coclick.model_inputs import MODEL_INPUTS, ONLINE_MODELS
from coclick.spec.feature_views import views_of

# The path of a source that has no file: LakeOfflineStore reads the table of its name.
LAKE = "lake:"
ENTITY_NAMES = {"user_id": "user", "item_id": "item"}
SCALAR_TYPES = {"VARCHAR": String, "BIGINT": Int64, "DOUBLE": Float64, "MAP": Map}


def feast_type(sql_type: str) -> Any:
    return Array(feast_type(sql_type[:-2])) if sql_type.endswith("[]") else SCALAR_TYPES[sql_type.partition("(")[0]]


def lake_table(view: Any) -> str | None:
    """The table that one of Coclick's views reads. None for a team's own view."""
    path = getattr(getattr(view, "batch_source", None), "path", "")
    return path.removeprefix(LAKE) if path.startswith(LAKE) else None


def define(declared: Declared | None = None) -> dict[str, Any]:
    declared = declared or Declared.here()
    specs, current = views_of([*declared.current, *declared.retained]), views_of(declared.current)
    entities = {
        key: Entity(name=ENTITY_NAMES.get(key, key), join_keys=[key], value_type=ValueType.STRING)
        for view in specs.values()
        for key in view.keys
    }
    sources = {
        view.table: FileSource(
            name=view.table,
            path=LAKE + view.table,
            timestamp_field="valid_from",
            field_mapping={"serves_day": "generation"},
        )
        for view in specs.values()
    }
    views = {
        name: FeatureView(
            name=name,
            description=view.description,
            entities=[entities[key] for key in view.keys],
            schema=[
                Field(name=column, dtype=feast_type(sql_type))
                for column, sql_type in (dict.fromkeys(view.keys, "VARCHAR") | view.features).items()
            ],
            source=sources[view.table],
        )
        for name, view in specs.items()
    }

    def read_by(inputs: set[str]) -> list[Any]:
        unread = {"context", "neighbors"} - inputs | ({"neighbor_weights"} if "neighbors" not in inputs else set())
        names = {name: [each for each in view.features if each not in unread] for name, view in current.items()}
        return [views[name][features] for name, features in names.items() if features and name != "release"]

    services = {
        model: FeatureService(
            name=model,
            description=f"What {model.upper()} reads of a user and an item",
            features=read_by(MODEL_INPUTS[model]),
        )
        for model in ONLINE_MODELS
    }
    groups = {"entity": entities, "view": views, "service": services}
    return {f"{name}_{kind}": value for kind, group in groups.items() for name, value in group.items()}
