"""Entities, feature views, and a feature service for each model.

`generation` is part of every key. Online it names one published version of a day, and `release:generation` says which
is live. Offline it is the day of the request, as YYYY-MM-DD.
"""

from typing import Any

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float64, Int64, Map, String

from coclick.model_inputs import MODEL_INPUTS, ONLINE_MODELS
from coclick.spec.feature_views import VIEWS

TYPES = {
    "history": Array(String),
    "history_times": Array(Int64),
    "context": Array(Array(String)),
    "neighbors": Array(String),
    "neighbor_weights": Array(Int64),
    **{
        f"{entity}_{name}": kind
        for entity in ("user", "item")
        for name, kind in {
            "impressions": Int64,
            "clicks": Int64,
            "ctr": Float64,
            "categories": Map,
            "numbers": Map,
        }.items()
    },
}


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
    views = {
        name: FeatureView(
            name=name,
            description=view.description,
            entities=[entities[key] for key in view.keys],
            schema=[Field(name=column, dtype=TYPES.get(column, String)) for column in (*view.keys, *view.features)],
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
