"""GIN's graph intention inside DCIN: each click aggregates its neighbourhood, and then attends to its page."""

from torch import Tensor

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.models.base import Vectors
from coclick.training.models.dcin import DCIN
from coclick.training.models.gin import Diffusion


class GDCIN(DCIN):
    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.diffusion = Diffusion(config)

    def clicks(self, batch: Batch, x: Vectors) -> Tensor:
        return self.diffusion(batch, x)
