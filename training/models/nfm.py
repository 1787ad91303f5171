"""Neural Factorization Machine (He and Chua, 2017): the fields' pairwise products into an MLP, plus a linear term."""

import torch
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import bi_interaction


class NFM(CtrNetwork):
    page_vectors, row_vectors = 0, 1

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.linear = nn.Linear(4 * config.width, 1, bias=False)

    def score(self, batch: Batch, x: Vectors) -> Tensor:
        history = take(x.items, batch.history).sum(1)
        fields = torch.broadcast_tensors(x.targets, x.query[:, None], x.user[:, None], history[:, None])
        return self.predict(batch, [], [bi_interaction(fields)]) + self.linear(torch.cat(fields, dim=2)).squeeze(2)
