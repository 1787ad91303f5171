"""DNN: the pooled history and the other fields into an MLP."""

from torch import Tensor

from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import masked_mean


class DNN(CtrNetwork):
    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        return [masked_mean(take(x.items, batch.history), batch.history != 0)[:, None]]
