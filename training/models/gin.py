"""Graph Intention Network (Li et al., SIGIR 2019). Algorithm 3 is CtrNetwork.score.

Shapes: V nodes, K neighbours; the rest as in base.py.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import TargetAttention, masked_softmax
from coclick.training.nn.sparse import weighted_sums


class Aggregate(nn.Module):
    """Algorithm 2, for many nodes at once, with a weighted sum as its symmetric function."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.W = nn.Linear(width, width, bias=False)
        self.z = nn.Parameter(torch.randn(2, width) / width**0.5)
        self.M = nn.Linear(width, width)
        self.B = nn.Linear(2 * width, width)

    def forward(self, h: Tensor, neighbors: Tensor) -> Tensor:
        """New vectors for the first V nodes of h, whose neighbours [V, K] are among all of them."""
        h_u = h[: neighbors.shape[0]]
        # z . [W h_u || W h_v] is one number for u plus one for v.
        z_node, z_neighbor = self.z @ self.W.weight
        alpha = masked_softmax(((h_u @ z_node)[:, None] + take(h @ z_neighbor, neighbors)).relu(), neighbors != 0)
        n = weighted_sums(self.M(h).relu_(), neighbors, alpha)
        return self.B(torch.cat([h_u, n], dim=1)).relu_()


class Diffusion(nn.Module):
    """Algorithm 1, lines 9 to 16. narrow_batch() has found the sets of lines 1 to 8."""

    def __init__(self, config: Network) -> None:
        super().__init__()
        self.hops = nn.ModuleList(Aggregate(config.width) for _ in range(config.hops))

    def forward(self, batch: Batch, x: Vectors) -> Tensor:
        """The history's clicks with their neighbourhoods aggregated, [P, S, D]."""
        if x.diffused is not None:
            return take(x.diffused, batch.history)
        h = x.items
        for aggregate, nodes in zip(self.hops, reversed(batch.reach), strict=True):
            h = aggregate(h, batch.neighbors[:nodes])
        return take(h, batch.history)

    def diffuse_all(self, h: Tensor, neighbors: Tensor) -> Tensor:
        """Every node of the graph, [V, D]."""
        for aggregate in self.hops:
            h = aggregate(h, neighbors)
        return h


class GIN(CtrNetwork):
    layers: ClassVar = [256, 128, 64, 32]

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.diffusion = Diffusion(config)
        self.attention = TargetAttention(config)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        """Algorithm 1, lines 17 to 19. The clicks are a set, so a repeated one counts once."""
        slots = torch.arange(batch.history.shape[1], device=batch.history.device)
        repeated = ((batch.history[:, :, None] == batch.history[:, None]) & (slots < slots[:, None])).any(2)
        return [self.attention(x.targets, self.diffusion(batch, x), (batch.history != 0) & ~repeated)]
