"""Recurrent Attention over Contextualized Page sequence (Fan et al., 2022): earlier pages in full, with clicks."""

import torch
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import TargetAttention, masked_softmax


class RACP(CtrNetwork):
    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.if_clicked = nn.Linear(config.width, config.width)
        self.first_query = nn.Linear(config.width, config.width)
        self.within = TargetAttention(config)
        self.backtrack = nn.GRUCell(config.width, config.width)
        self.across = nn.Linear(config.width, config.width)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        items, mask = take(x.items, batch.earlier_items), batch.earlier_items != 0  # [P, pages, items, D]
        items = items + self.if_clicked(items) * batch.earlier_clicks[..., None]
        query, pooled = self.first_query(x.targets + (x.query + x.user)[:, None]), []
        # From the newest page back, each page tells the one before it what to look for.
        for page, shown in zip(items.unbind(1), mask.unbind(1), strict=True):
            pooled.append(self.within(query, page, shown))
            query = self.backtrack(pooled[-1].flatten(0, 1), query.flatten(0, 1)).view_as(query)
        pages = torch.stack(pooled, dim=2)  # [P, T, pages, D]
        weights = masked_softmax(self.across(x.targets)[:, :, None] @ pages.mT, mask.any(2)[:, None, None])
        return [(weights @ pages).squeeze(2)]
