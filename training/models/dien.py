"""Deep Interest Evolution Network (Zhou et al., 2019): a GRU over the clicks, then one steered by target attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import TargetAttention, reverse


class DIEN(CtrNetwork):
    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.extractor = nn.GRU(config.width, config.width, batch_first=True)
        self.attention = TargetAttention(config)
        self.from_interest = nn.Linear(config.width, 3 * config.width)
        self.from_state = nn.Linear(config.width, 3 * config.width, bias=False)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        _, interests = self._extract(batch, x)
        weights = self.attention.weights(x.targets, interests, batch.history != 0)  # [P, T, S]
        state = torch.zeros_like(x.targets)
        # AUGRU. Padding has no weight, so it leaves the state as it is.
        for gates, weight in zip(self.from_interest(interests).unbind(1), weights.unbind(2), strict=True):
            update, reset, new = gates[:, None].chunk(3, dim=2)
            by_state = self.from_state(state).chunk(3, dim=2)
            proposal = (new + (reset + by_state[1]).sigmoid() * by_state[2]).tanh()
            state = state + weight[..., None] * (update + by_state[0]).sigmoid() * (proposal - state)
        return [state]

    def auxiliary_loss(self, batch: Batch, x: Vectors) -> Tensor:
        """Each interest should distinguish the next click from an item shown on another page."""
        clicks, interests = self._extract(batch, x)
        real = (interests[:, :-1] * clicks[:, 1:]).sum(2)
        other = (interests[:, :-1] * x.targets[:, :1].roll(1, 0)).sum(2)
        return ((F.softplus(-real) + F.softplus(other)) * (batch.history[:, 1:] != 0)).sum() / batch.history.shape[1]

    def _extract(self, batch: Batch, x: Vectors) -> tuple[Tensor, Tensor]:
        """The clicks, oldest first, and the interest after each: both [P, S, D]."""
        clicks = reverse(take(x.items, batch.history), batch.history != 0)
        return clicks, self.extractor(clicks)[0]
