"""Running an exported model in ONNX Runtime, without PyTorch.

The embedding table is an input of the graphs, so erasing a user from the weights leaves them as they are.
"""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from coclick.training.encoding import Catalog
from coclick.training.model_card import DIFFUSION_GRAPH, ITEMS_GRAPH, ONNX_FILES

# ONNX Runtime's builds send telemetry unless this is set when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the program had loaded it already

type Named = dict[str, np.ndarray]
type Graph = Callable[[Named], np.ndarray]

# Items are embedded this many at a time, to bound memory.
EMBEDDED_ITEMS = 16_384


class OnnxGraph:
    def __init__(self, content: bytes, reuses_memory: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        # A request is too small to share between cores, and a pool of threads would not survive a fork.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = options.enable_mem_pattern = reuses_memory
        options.log_severity_level = 4  # errors are raised
        self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.shapes = {each.name: each.shape for each in self.session.get_inputs()}

    def __call__(self, arrays: Named) -> np.ndarray:
        return self.session.run(None, {name: arrays[name] for name in self.shapes})[0]


def onnx_graphs(folder: Path) -> dict[str, Graph]:
    """The graphs over a whole catalog run once, so they give their memory back."""
    paths = [folder / name for name in ONNX_FILES if (folder / name).exists()]
    return {path.name: OnnxGraph(path.read_bytes(), path.name not in (ITEMS_GRAPH, DIFFUSION_GRAPH)) for path in paths}


def catalog_tables(catalog: Catalog, embeddings: np.ndarray, graphs: dict[str, Graph]) -> Named:
    """The inputs that no request changes and that have a row for each item. A server computes them once per release."""
    tables = {"catalog_rows": catalog.bags, "catalog_statistics": catalog.statistics}
    tables |= {
        "catalog_neighbors": catalog.neighbors,
        "catalog_graph_vectors": catalog.graph_vectors,
        **catalog.content.named("catalog"),
    }
    parts = (
        {name: table[first : first + EMBEDDED_ITEMS] for name, table in tables.items()}
        for first in range(0, len(catalog.bags), EMBEDDED_ITEMS)
    )
    tables["catalog_vectors"] = np.concatenate(
        [graphs[ITEMS_GRAPH](part | {"embeddings": embeddings}) for part in parts]
    )
    return tables | ({"catalog_diffused": graphs[DIFFUSION_GRAPH](tables)} if DIFFUSION_GRAPH in graphs else {})
