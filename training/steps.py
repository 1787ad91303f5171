"""Taking a chunk's training steps, each with the shapes that its pages need. fixed_steps.py is the GPU's way."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from coclick.training.batches import make_batches
from coclick.training.encoding import Catalog, Pages
from coclick.training.optimizer import Optimizer


class Steps:
    def __init__(self, optimizer: Optimizer, batch_rows: int) -> None:
        self.optimizer, self.model, self.batch_rows = optimizer, optimizer.model, batch_rows

    def plan(self, pages: Pages, catalog: Catalog, random: np.random.Generator) -> list[Any]:
        """A chunk's batches. The reader's threads call it, with tensors that are still on the CPU."""
        return make_batches(pages, self.batch_rows, random)

    def take(self, pages: Pages, catalog: Catalog, batches: list[Any]) -> Iterator[None]:
        """Yields after each step."""
        pages = self.model.tensors(pages)
        for page_rows in batches:
            shard = self.optimizer.group.shard(page_rows)
            batch = self.model.batch(pages, (shard if len(shard) else page_rows).to(self.model.device), catalog)
            self.optimizer.step(batch, len(shard) > 0)
            yield
