"""A live model as a folder that ONNX Runtime alone can score with."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.serving.loaded_release import open_live_release
from coclick.serving.ranker import Ranker
from coclick.settings import Settings
from coclick.spec.features import Feature
from coclick.training.data.base_rates import MIN_RATE
from coclick.training.data.vocabulary import Vocabulary, input_field
from coclick.training.encoding import FIRST_ITEM, MAX_TERMS, UNKNOWN
from coclick.training.model_card import MODEL_GRAPH

TABLES, DESCRIPTION, ROWS = "tables.bin", "inputs.json", "rows.json"
MEANINGS = {
    "items": "The items to score, by the field `item`.",
    "history": "The user's clicks, newest first, by the field `item`.",
    "ages": "For each click, the seconds from it to the request.",
    "context": "For each click, the items shown around it, by the field `item`.",
    "candidates": "The request's distinct candidates, by the field `item`.",
    "user_rows": "The user's id and attributes, each by its field in `fields`.",
    "user_statistics": "1, ln(1 + impressions) / 5, ln(1 + clicks) / 5 and logit(ctr) - logit(overall_ctr), with both "
    f"rates at least {MIN_RATE} from 0 and 1. All 0 for a user with no impressions.",
    "query_rows": f"The first {MAX_TERMS} terms of the query in lower case, by the field `term`.",
    "page_values": "The row of `by_hour` for 24 * weekday + hour in `timezone`, where Monday is 0. Then the dense "
    "values of the page's and the user's declared features, which are 0 if missing. `features` names each one's.",
    "item_values": "The dense values of each item's declared features, which are 0 where they are missing. `features` "
    "names each one's.",
}


def export_live_model(settings: Settings, name: str, folder: Path) -> str:
    """Returns the id of the release."""
    if folder.exists():
        raise CoclickError(f"{folder} already exists. Name a new folder.")
    loaded = open_live_release(settings)
    release, _ = loaded.release, loaded.choose_model(name, None)
    if name == ITEM_CTR:
        raise CoclickError(f"{ITEM_CTR} has no network to export. `coclick sql` gives it, from item_features.")
    if not release.is_exported(release.models[name].id):
        raise CoclickError(f"{name} is not in ONNX form. `coclick run` exports it, or says why it cannot.")
    ranker = loaded.ranker(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        (draft := Path(scratch, "model")).mkdir()
        graph = _write_graph(ranker, draft)
        description = {"model": name, "release": release.id, **_describe(ranker, graph)}
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=2, default=np.ndarray.tolist))
        (draft / ROWS).write_text(json.dumps(_rows(ranker)))
        draft.rename(folder)
    return release.id


def _write_graph(ranker: Ranker, folder: Path) -> onnx.GraphProto:
    """The inputs that no request changes become constants. They are stored apart, since a graph is limited to 2 GB."""
    model, tables = onnx.load(ranker.folder / MODEL_GRAPH), ranker.tables | {"embeddings": ranker.embeddings}
    with (folder / TABLES).open("wb") as file:
        for each in [each for each in model.graph.input if each.name in tables]:
            table, element_type = tables[each.name], each.type.tensor_type.elem_type
            constant = model.graph.initializer.add(name=each.name, dims=table.shape, data_type=element_type)
            constant.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": TABLES, "offset": file.tell(), "length": table.nbytes}.items():
                constant.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(table).data)
            model.graph.input.remove(each)
    (folder / MODEL_GRAPH).write_bytes(model.SerializeToString())
    return model.graph


def _describe(ranker: Ranker, graph: onnx.GraphProto) -> dict[str, Any]:
    card, inputs, vocabulary = ranker.card, ranker.encoder.inputs, ranker.encoder.vocabulary
    clicks, around, candidates = ranker.encode.lengths
    shortest = {"history": [clicks], "ages": [clicks], "context": [clicks, around], "candidates": [candidates]}
    details: dict[str, dict[str, Any]] = {name: {"pad_to": shape} for name, shape in shortest.items()}
    details["candidates"]["at_most"] = card.features.candidates
    details |= {
        "query_rows": {"pad_to": [1]},
        "user_rows": {"fields": vocabulary.fields_of("user")},
        "user_statistics": {"overall_ctr": float(np.nan_to_num(ranker.catalog.overall_ctr))},
        "page_values": {"features": inputs.page_owners, "timezone": card.timezone.key, "by_hour": inputs.clock.table},
        "item_values": {"features": inputs.row.owners},
    }

    def described(value: onnx.ValueInfoProto) -> dict[str, Any]:
        tensor, field = value.type.tensor_type, input_field(value.name.partition("/")[2])
        return {
            "type": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
            "shape": [axis.dim_param or axis.dim_value for axis in tensor.shape.dim],
            "meaning": MEANINGS.get(value.name, f"The feature's tokens, by the field `{field}`."),
            **details.get(value.name, {}),
        }

    def declared(feature: Feature) -> dict[str, Any]:
        return {"type": feature.type, "fitted": vocabulary.states.get(feature.column, {})}

    return {
        "output": {"name": graph.output[0].name, "shape": ["heads", "items"], "heads": ranker.heads},
        "inputs": {value.name: described(value) for value in graph.input},
        "features": {feature.column: declared(feature) for feature in card.inputs if feature.source != "time"},
    }


def _rows(ranker: Ranker) -> dict[str, Any]:
    """For each field that a request has, how its values become rows. The items' own attributes are in the tables."""
    vocabulary, inputs, ids = ranker.encoder.vocabulary, ranker.encoder.inputs, ranker.catalog.index.values
    fields = [*vocabulary.fields_of("user"), "term"]
    fields += [input_field(feature.column) for feature in (*inputs.page.with_tokens, *inputs.row.with_tokens)]
    items = {"unknown": UNKNOWN, "rows": {item: row for row, item in enumerate(ids.to_pylist(), FIRST_ITEM)}}
    return {"item": items} | {field: _field_rows(vocabulary, field) for field in fields}


def _field_rows(vocabulary: Vocabulary, field: str) -> dict[str, Any]:
    unknown = vocabulary.unknown[field]
    if field in vocabulary.buckets:
        return {"unknown": unknown, "buckets": vocabulary.buckets[field]}
    if field in vocabulary.edges:
        return {"unknown": unknown, "edges": vocabulary.edges[field]}
    values = vocabulary.known[field].index.values.to_pylist()
    return {"unknown": unknown, "rows": {value: row for row, value in enumerate(values, unknown + 1)}}
