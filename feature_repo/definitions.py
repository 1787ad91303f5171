"""Entities, feature views, and a feature service for each model.

`generation` is part of every key. Online it names one published version of a day, and `release:generation` says which
is live. Offline it is the day of the request, as YYYY-MM-DD.
"""

from typing import Any

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float64, Int64, Map, String

from coclick.model_inputs import MODEL_INPUTS, ONLINE_MODELS
from coclick.spec.feature_views import VIEWS
from coclick.spec.schemas import SCHEMAS

SCALAR_TYPES = {"VARCHAR": String, "BIGINT": Int64, "DOUBLE": Float64, "MAP": Map}


def feast_type(sql_type: str) -> Any:
    return Array(feast_type(sql_type[:-2])) if sql_type.endswith("[]") else SCALAR_TYPES[sql_type.partition("(")[0]]


def define() -> dict[str, Any]:
    entities = {
        key: Entity(name=key.removesuffix("_id"), join_keys=[key], value_type=ValueType.STRING)
        for view in VIEWS.values()
        for key in view.keys
    }
    sources = {
        view.table: FileSource(
            name=view.table,
            path=f"lake:{view.table}",  # no file: LakeOfflineStore uses the name
            timestamp_field="valid_from",
            field_mapping={"serves_day": "generation"},
        )
        for view in VIEWS.values()
    }
    types = SCHEMAS["user_features"] | SCHEMAS["item_features"]
    views = {
        name: FeatureView(
            name=name,
            description=view.description,
            entities=[entities[key] for key in view.keys],
            schema=[
                Field(name=column, dtype=feast_type(types.get(column, "VARCHAR")))
                for column in view.keys + view.features
            ],
            source=sources[view.table],
        )
        for name, view in VIEWS.items()
    }
    services = {
        model: FeatureService(
            name=model,
            description=f"What {model.upper()} reads of a user and an item",
            features=[
                views["user_behaviour"]
                if "context" in inputs
                else views["user_behaviour"][["history", "history_times"]],
                views["user_profile"],
                views["item_profile"],
                *([views["item_neighbors"]] if "neighbors" in inputs else []),
            ],
        )
        for model, inputs in MODEL_INPUTS.items()
        if model in ONLINE_MODELS
    }
    groups = {"entity": entities, "view": views, "service": services}
    return {f"{name}_{kind}": value for kind, group in groups.items() for name, value in group.items()}
