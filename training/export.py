"""Exports a model to ONNX, and checks the result against PyTorch."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coclick.errors import CoclickError
from coclick.graph.vectors import WIDTH as GRAPH_WIDTH
from coclick.training.arrays import Encoded
from coclick.training.data.vocabulary import input_field
from coclick.training.encoding import PADDING, STATISTICS, Catalog
from coclick.training.inputs.encoder import Level
from coclick.training.model import Model
from coclick.training.model_card import MODEL_GRAPH
from coclick.training.nn.static import static_shapes
from coclick.training.requests import list_lengths_for
from coclick.training.runtime import Graph, Named, OnnxGraph, catalog_tables
from coclick.training.scorer import Tensors, functions_of, torch_graphs
from coclick.utils.arrow import Index
from coclick.utils.files import write_file

OPSET = 18
TOLERANCE = 1e-5
LIST_AXES = {"history": ["clicks"], "ages": ["clicks"], "context": ["clicks", "around"], "candidates": ["candidates"]}


class NotExportable(CoclickError):
    pass


def _last_axes_swapped(graph: Any, tensor: Any) -> Any:
    *others, second_last, last = range(tensor.type().dim())
    return graph.op("Transpose", tensor, perm_i=[*others, last, second_last])


torch.onnx.register_custom_op_symbolic("aten::mT", _last_axes_swapped, OPSET)
torch._C._jit_set_onnx_log_enabled(False)  # a failed export would print its whole graph


def export_model(folder: Path) -> None:
    """Add the ONNX files to a saved model's folder."""
    for name, content in exported_graphs(Model.load(folder).eval()).items():
        write_file(folder / name, content)


def exported_graphs(model: Model) -> dict[str, bytes]:
    """A network that loops over a list, as DIEN does over the clicks, gets lists of fixed lengths."""
    for is_fixed in (False, True):
        try:
            example = _random_inputs(model, 0, is_fixed)
            contents = {name: _trace(model, each, example, is_fixed) for name, each in functions_of(model).items()}
            _check(model, {name: OnnxGraph(content) for name, content in contents.items()}, is_fixed)
            return contents
        except Exception as error:  # the exporter's and the runtime's errors share no other class
            cause = str(error).strip().splitlines()[0].rstrip(".")
    raise NotExportable(f"{model.card.name} cannot be exported to ONNX: {cause}.")


class _Positional(nn.Module):
    """The exporter takes a module with positional arguments."""

    def __init__(self, model: Model, function: Callable[[Model, Tensors], Tensor], names: list[str]) -> None:
        super().__init__()
        self.network, self.run = model.network, lambda tensors: function(model, tensors)
        self.names, self.tables = names, [model.embeddings]

    def forward(self, *values: Tensor) -> Tensor:
        tensors, (table,) = dict(zip(self.names, values, strict=True)), self.tables
        stored, table.vectors = table.vectors, tensors["embeddings"]
        try:
            return self.run(tensors)
        finally:
            table.vectors = stored


def _trace(model: Model, function: Callable[[Model, Tensors], Tensor], example: Named, is_fixed: bool) -> bytes:
    file, arguments = io.BytesIO(), tuple(map(torch.from_numpy, example.values()))
    axes = {name: _varying_axes(name, array, is_fixed) for name, array in example.items()}
    with torch.no_grad(), static_shapes("export"), warnings.catch_warnings(action="ignore"):
        # The TorchScript exporter: the newer one takes seconds for each graph, which every night would pay.
        torch.onnx.export(
            _Positional(model, function, list(example)).eval(),
            arguments,
            file,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=[function.__name__],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()


def _varying_axes(name: str, array: np.ndarray, is_fixed: bool) -> dict[int, str]:
    if name in LIST_AXES:
        return {} if is_fixed else dict(enumerate(LIST_AXES[name]))
    axes = {0: "items"} if name.startswith("item") else {0: "catalog"} if name.startswith("catalog") else {}
    return axes | ({array.ndim - 1: f"{name}_length"} if "_tokens/" in name or name == "query_rows" else {})


def _check(model: Model, graphs: dict[str, Graph], is_fixed: bool) -> None:
    """On other sizes than the traced ones, since tracing can take a size for a constant."""
    for seed in (1, 2, 3):
        expected = torch_graphs(model)[MODEL_GRAPH](_random_inputs(model, seed, is_fixed))
        gap = np.abs(graphs[MODEL_GRAPH](_random_inputs(model, seed, is_fixed, graphs)) - expected).max()
        if not gap <= TOLERANCE:
            raise NotExportable(f"its scores differ from PyTorch's by {gap:.1e}")


def _random_inputs(model: Model, seed: int, is_fixed: bool, graphs: dict[str, Graph] | None = None) -> Named:
    """A request and a small catalog. Seed 1 gives the shortest lists that a request can have."""
    random, encoder, vocabulary = np.random.default_rng(seed), model.encoder, model.vocabulary
    extra = (2, 0, 1, 7)[seed]
    catalog_size, items = 40 + extra, 1 + 3 * extra
    lengths = list_lengths_for(model.card, is_fixed)
    clicks, around, candidates = (length + extra * (not is_fixed) for length in lengths)

    def field_rows(field: str, *shape: int) -> np.ndarray:
        return vocabulary.unknown[field] + random.integers(vocabulary.sizes[field] + 1, size=shape, dtype=np.int32)

    def bags(entity: str, *shape: int) -> np.ndarray:
        return np.stack([field_rows(field, *shape) for field in vocabulary.fields_of(entity)], axis=-1)

    def lists(*shape: int) -> np.ndarray:
        is_filled = np.arange(shape[-1]) < random.integers(shape[-1] // 2, shape[-1] + 1, (*shape[:-1], 1))
        return random.integers(1, catalog_size, shape, np.int32) * is_filled

    def values(*shape: int) -> np.ndarray:
        return random.random(shape, np.float32)

    def declared(level: Level, width: int, *shape: int) -> Encoded:
        tokens = {each.column: field_rows(input_field(each.column), *shape, 1 + extra) for each in level.with_tokens}
        return Encoded(values(*shape, width), tokens)

    inputs, embeddings = encoder.inputs, model.embeddings.vectors.numpy()
    content = declared(inputs.content, len(inputs.content.owners), catalog_size)
    tables = bags("item", catalog_size), values(catalog_size, STATISTICS), lists(catalog_size, encoder.neighbors or 1)
    graph_vectors = (values(catalog_size, GRAPH_WIDTH if encoder.has_graph_vectors else 1) / 4 - 0.1).astype(np.float16)
    catalog = Catalog(Index([]), np.nan, *tables, graph_vectors, content, {})
    for table in catalog.arrays():
        table[PADDING] = 0
    history = lists(clicks)
    return {
        "items": random.integers(1, catalog_size, items, np.int32),
        "history": history,
        "ages": np.sort(values(clicks) * 10_000) * (history != PADDING),
        "context": lists(clicks, around) * (history != PADDING)[:, None],
        "candidates": lists(candidates),
        "user_rows": bags("user"),
        "user_statistics": values(STATISTICS),
        "query_rows": field_rows("term", 1 + extra),
        **declared(inputs.page, len(inputs.page_owners)).named("page"),
        **declared(inputs.row, len(inputs.row.owners), items).named("item"),
        "embeddings": embeddings,
        **catalog_tables(catalog, embeddings, graphs or torch_graphs(model)),
    }
