"""Decision-Making Context Interaction Network (Li et al., AAAI 2023). Equation 12 is CtrNetwork.score.

Shapes: B any batch, K items of a context; the rest as in base.py.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import NO_SCORE, Relevance, masked_softmax
from coclick.training.nn.static import is_exporting, is_static


class Projections(nn.Module):
    """Attention's W^Q, W^K and W^V. Products of them are taken first, so no key or value is ever projected."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.Q, self.K, self.V = (nn.Parameter(torch.randn(width, width) / width**0.5) for _ in range(3))

    def query(self, x: Tensor) -> Tensor:
        """Its dot product with an unprojected key is Q K^T / sqrt(D)."""
        return x @ (self.Q @ self.K.T / len(self.Q) ** 0.5)


class CIU(nn.Module):
    """Context Interaction Unit: equations 1 to 4 for a click and its page, 5 to 7 for an item and the candidates."""

    def __init__(self, config: Network, top: int) -> None:
        super().__init__()
        self.top = top
        self.relevance = Relevance(config.width, config.attention)
        self.W = Projections(config.width)
        self.O = nn.Parameter(torch.randn(config.width, config.width) / config.width**0.5)

    def scores(self, x: Tensor, context: Tensor, items: Tensor) -> Tensor:
        """The relevance to x [B, T, D] of each item numbered in context [B, K], as [B, T, K]."""
        return self.relevance(x, take(items, context)).masked_fill_(context[:, None] == 0, -torch.inf)

    def forward(self, x: Tensor, context: Tensor, items: Tensor) -> Tensor:
        # Items outside the top k get no weight and so no gradient. Only the top k are scored again with autograd.
        with torch.no_grad():
            f, best = self.scores(x, context, items).topk(min(self.top, context.shape[1]), sorted=False)
        top_items = context.gather(1, best.flatten(1)).view(-1, best.shape[2])  # [B * T, k]
        queries, keys = x.flatten(0, 1)[:, None], take(items, top_items)
        f = (self.relevance(queries, keys) if torch.is_grad_enabled() else f).flatten(0, 1)
        weights = masked_softmax((self.W.query(queries) * keys).sum(2) + f, top_items != 0)
        return ((weights[..., None] * keys).sum(1) @ (self.W.V @ self.O)).view_as(x) + x


class AIAU(nn.Module):
    """Adaptive Interest Aggregation Unit, equations 8 to 11."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair = nn.Linear(2 * width, width)
        self.W = Projections(width)
        self.output = nn.Linear(width, width)

    def forward(self, targets: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        """Targets [P, T, D] and the clicks [P, S, D] where mask [P, S] holds, to [P, T, D]."""
        w_target, w_click = self.pair.weight.chunk(2, dim=1)
        xa = (F.linear(targets, w_target, self.pair.bias)[:, :, None] + F.linear(clicks, w_click)[:, None]).relu_()
        # The average of the attended vectors is the vectors under the averaged attention.
        average, penalty = mask.to(xa.dtype) / mask.sum(1, keepdim=True).clamp(min=1), ~mask * NO_SCORE
        if is_exporting():
            attention = (self.W.query(xa) @ xa.mT + penalty[0]).softmax(3)
            return self.output((average @ attention @ xa)[:, :, 0] @ self.W.V).relu()
        # Keys by queries, [P, T, S, S]: PyTorch's softmax over so short a last axis is much slower.
        attention = (xa @ self.W.query(xa).mT).add_(penalty[:, None, :, None]).softmax(2)
        weights = (attention * average[:, None, None]).sum(3, keepdim=True)
        return self.output((weights * xa).sum(2) @ self.W.V).relu()


class DCIN(CtrNetwork):
    layers: ClassVar = [256, 128]

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.explicit = CIU(config, config.k1)
        self.implicit = CIU(config, config.k2)
        self.aiau = AIAU(config.width)

    def clicks(self, batch: Batch, x: Vectors) -> Tensor:
        return take(x.items, batch.history)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        """The paper's ablations replace one unit with a simple sum."""
        clicks, mask, without = self.clicks(batch, x), batch.history != 0, self.config.without
        if without == "explicit":
            augmented = clicks + take(x.items, batch.context).sum(2)
        else:
            augmented = self._augment(batch, x, clicks)
        if without == "implicit":
            refined = x.targets + take(x.items, batch.candidates).sum(1, keepdim=True)
        else:
            refined = self.implicit(x.targets, batch.candidates, x.items)
        if without == "aiau":
            return [refined + (augmented * mask[..., None]).sum(1, keepdim=True)]
        return [self.aiau(refined, augmented, mask)]

    def _augment(self, batch: Batch, x: Vectors, clicks: Tensor) -> Tensor:
        """The explicit CIU. A user's pages are adjacent, so it runs once for those with the same clicks."""
        if is_static():
            return self.explicit(clicks.flatten(0, 1)[:, None], batch.context.flatten(0, 1), x.items).view_as(clicks)
        behaviour = torch.cat([batch.history, batch.context.flatten(1)], dim=1)
        is_new = F.pad((behaviour[1:] != behaviour[:-1]).any(1), (1, 0), value=True)
        firsts = is_new.nonzero().squeeze(1)
        augmented = self.explicit(
            take(clicks, firsts).flatten(0, 1)[:, None], take(batch.context, firsts).flatten(0, 1), x.items
        )
        return take(augmented.view(-1, *clicks.shape[1:]), is_new.cumsum(0) - 1)
