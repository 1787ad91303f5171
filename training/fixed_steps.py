"""Training steps with fixed shapes, which a GPU replays as CUDA graphs.

A step gathers its batch from buffers that each chunk is copied into, so between replays only the page numbers change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coclick.training.arrays import Arrays
from coclick.training.batches import batching_order, gather_batch, hop_sizes, narrow_batch, size_classes
from coclick.training.cuda_graph import CudaGraph, compile_step
from coclick.training.encoding import Catalog, Pages, take
from coclick.training.model import Model
from coclick.training.nn.static import static_shapes
from coclick.training.optimizer import Optimizer
from coclick.training.steps import Steps

# Compiling takes about 20 s. It is repaid after this many rows, or sooner by a model that reads the graph.
MIN_COMPILED_ROWS, MIN_COMPILED_ROWS_WITH_GRAPH = 20_000_000, 3_000_000
# Until then the shapes may still grow, and each change would compile again.
STEPS_BEFORE_COMPILING = 100
# A shape that must grow gets this much more than it needs.
HEADROOM = 1.15


class FixedBatch(NamedTuple):
    size_class: int
    page_rows: Tensor  # filled up with the number after the last page's, which is a blank page
    needs: list[int]  # the slots of its longest page, and then its hop_sizes() if the model reads the graph


def fixed_step(optimizer: Optimizer, pages: Pages, catalog: Catalog, page_rows: Tensor, limits: list[int]) -> None:
    """`limits` are at least the batch's needs."""
    encoder, (width, *capacities) = optimizer.model.encoder, limits
    with static_shapes("training"):
        batch = gather_batch(pages, page_rows, catalog, encoder, width)
        optimizer.step(narrow_batch(batch, catalog, encoder.depth, capacities)[0])


def has_fixed_step(model: Model, pages: Pages, catalog: Catalog) -> bool:
    """Whether a step runs on meta tensors, which have no values to read back. A user's own network may not."""
    with torch.device("meta"):
        optimizer = Optimizer(Model(model.card, model.vocabulary))
    pages, catalog = optimizer.model.tensors(pages), optimizer.model.tensors(catalog)
    try:
        fixed_step(optimizer, pages, catalog, torch.arange(len(pages.sizes), device="meta"), [2])
    except RuntimeError:
        return False
    return True


class Buffers[A: Arrays]:
    """Tensors that stay at their addresses until they must grow. They end with at least one row of zeros."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.tensors = device, list[Tensor]()

    def load(self, source: A) -> bool:
        """Copy into `content`, and return whether the tensors have moved."""
        arrays = source.arrays()
        needed = [np.array([len(array) + 1, *array.shape[1:]]) for array in arrays]
        sizes = [np.array(tensor.shape) for tensor in self.tensors] or [0 * shape for shape in needed]
        if has_moved := any((shape > size).any() for shape, size in zip(needed, sizes, strict=True)):
            shapes = (
                np.maximum(size, [int(shape[0] * HEADROOM), *shape[1:]])
                for shape, size in zip(needed, sizes, strict=True)
            )
            self.tensors = [
                array.new_empty(shape.tolist(), device=self.device) for array, shape in zip(arrays, shapes, strict=True)
            ]
            remaining = iter(self.tensors)
            self.content: A = source.map(lambda _: next(remaining))
        for tensor, array in zip(self.tensors, arrays, strict=True):
            tensor.zero_()[tuple(map(slice, array.shape))].copy_(array, non_blocking=True)
        return has_moved


@dataclass
class Shape:
    """The step for one class of page sizes."""

    limits: list[int]
    page_rows: Tensor
    step: Callable[[], None]
    run: Callable[[], None]
    steps: int = 0
    is_compiled: bool = False


class FixedSteps(Steps):
    def __init__(self, optimizer: Optimizer, batch_rows: int, rows: int) -> None:
        """`rows` is about how many the whole run has."""
        super().__init__(optimizer, batch_rows)
        self.pages, self.catalog = Buffers[Pages](self.model.device), Buffers[Catalog](self.model.device)
        self.loaded_catalog: Catalog | None = None
        self.shapes: dict[int, Shape] = {}
        self.rows_left = rows

    def plan(self, pages: Pages, catalog: Catalog, random: np.random.Generator) -> list[FixedBatch]:
        order, depth, batches = batching_order(pages, random), self.model.encoder.depth, []
        classes = size_classes(pages.sizes.numpy()[order])
        for size_class in np.unique(classes).tolist():
            members, count = torch.from_numpy(order[classes == size_class]), max(1, self.batch_rows // size_class)
            width = int(take(pages.sizes, members).max())
            for page_rows in members.tensor_split(-(-len(members) // count)):
                hops = hop_sizes(take(pages.history, page_rows), catalog, depth) if depth else []
                filled = F.pad(page_rows, (0, count - len(page_rows)), value=len(pages.sizes))
                batches.append(FixedBatch(size_class, filled, [width, *hops]))
        return [batches[index] for index in random.permutation(len(batches))]

    def take(self, pages: Pages, catalog: Catalog, batches: list[FixedBatch]) -> Iterator[None]:
        if not batches:
            return
        if self.pages.load(pages) | (catalog is not self.loaded_catalog and self.catalog.load(catalog)):
            self.shapes.clear()
        self.loaded_catalog, self.rows_left = catalog, self.rows_left - len(pages.labels)
        for size_class in {batch.size_class for batch in batches}:
            self._prepare([batch for batch in batches if batch.size_class == size_class], len(batches))
        page_rows = torch.cat([batch.page_rows for batch in batches]).to(self.model.device)
        for batch, rows in zip(batches, page_rows.split([len(batch.page_rows) for batch in batches]), strict=True):
            shape = self.shapes[batch.size_class]
            shape.page_rows.copy_(rows)
            shape.run()
            shape.steps += 1
            yield

    def _prepare(self, batches: list[FixedBatch], all_batches: int) -> None:
        """Make sure that there is a shape that fits these batches of one class."""
        size_class, needs = batches[0].size_class, np.max([batch.needs for batch in batches], axis=0)
        shape = self.shapes.get(size_class)
        if not shape or (needs > shape.limits).any():
            limits = np.maximum(
                [needs[0], *np.ceil(needs[1:] * HEADROOM).astype(int)], shape.limits if shape else 1
            ).tolist()
            page_rows = torch.empty_like(batches[0].page_rows, device=self.model.device)
            step = partial(fixed_step, self.optimizer, self.pages.content, self.catalog.content, page_rows, limits)
            shape = self.shapes[size_class] = Shape(limits, page_rows, step, self._replayed(step))
        enough = MIN_COMPILED_ROWS_WITH_GRAPH if self.model.encoder.depth else MIN_COMPILED_ROWS
        is_worthwhile = self.rows_left * len(batches) / all_batches >= enough
        if is_worthwhile and shape.steps >= STEPS_BEFORE_COMPILING and not shape.is_compiled:
            shape.run, shape.is_compiled = self._replayed(compile_step(shape.step)), True

    def _replayed(self, step: Callable[[], None]) -> Callable[[], None]:
        return CudaGraph(step) if self.model.device.type == "cuda" else step
