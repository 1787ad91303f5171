"""Deep Interest Network (Zhou et al., 2018): each click is weighted by its relevance to the item, with no softmax."""

from torch import Tensor

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import Relevance


class DIN(CtrNetwork):
    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.relevance = Relevance(config.width, config.attention)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        clicks = take(x.items, batch.history)  # padding is a zero vector, and adds nothing
        return [self.relevance(x.targets, clicks) @ clicks]
