"""Parts that the networks share.

Shapes: B any batch, T queries, K keys, D width, A the width of an attention MLP's hidden layer.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.nn.static import is_exporting

# Finite, so that a fully masked softmax is not NaN.
NO_SCORE = -1e9


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """A linear layer from each width to the next, with ReLUs between them."""
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """A softmax over the last axis where the mask is true. If it is all false, all weights are zero."""
    return torch.where(mask, scores, NO_SCORE).softmax(-1) * mask


class Relevance(nn.Module):
    """MLP([q, k, q - k, q * k]) for every query and key, with the terms in q or k alone computed once each."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(4 * width, hidden)
        self.output = nn.Linear(hidden, 1)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[B, T, D] and [B, K, D] to [B, T, K]."""
        w_query, w_key, w_difference, w_product = self.hidden.weight.chunk(4, dim=1)
        w_query, key_terms = w_query + w_difference, F.linear(keys, w_key - w_difference, self.hidden.bias)
        if is_exporting() and len(queries) == 1:
            # With many queries it pays to make each key a matrix. The layer is then one product, [K * A, T].
            matrices = (keys[0, :, None] * w_product + w_query).flatten(0, 1)
            hidden = torch.addmm(key_terms.view(-1, 1), matrices, queries[0].T).relu_()
            scores = self.output.weight @ hidden.view(-1, len(w_query), queries.shape[1])
            return scores.permute(1, 2, 0) + self.output.bias
        hidden = F.linear(queries[:, :, None] * keys[:, None], w_product)  # [B, T, K, A]
        hidden += F.linear(queries, w_query)[:, :, None]
        hidden += key_terms[:, None]
        return (self.output.weight @ hidden.relu_().flatten(0, 2).T).view(hidden.shape[:3]) + self.output.bias


class TargetAttention(nn.Module):
    """The keys' weighted sum for each target, the weights being a softmax of their relevance to it."""

    def __init__(self, config: Network) -> None:
        super().__init__()
        self.relevance = Relevance(config.width, config.attention)

    def weights(self, targets: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        return masked_softmax(self.relevance(targets, keys), mask[:, None])

    def forward(self, targets: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """[B, T, D], and the keys [B, K, D] where mask [B, K] holds, to [B, T, D]."""
        return self.weights(targets, keys, mask) @ keys


class SelfAttention(nn.Module):
    """A one-head transformer block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projections = nn.Linear(width, 3 * width)
        self.feed_forward = mlp([width, width, width])

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """x [B, K, D], each attending to those where mask [B, K or 1, K] holds."""
        queries, keys, values = self.projections(x).chunk(3, dim=2)
        x = x + masked_softmax(queries @ keys.mT / x.shape[2] ** 0.5, mask) @ values
        return x + self.feed_forward(x)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis but one of x [..., K, D], where mask [..., K] is true. If it is all false, zero."""
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def reverse(x: Tensor, mask: Tensor) -> Tensor:
    """Reverse each sequence of x [B, K, D], leaving its padding at the end."""
    indices = mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1], device=mask.device)
    return x.gather(1, indices.clamp(min=0)[..., None].expand_as(x)) * mask[..., None]


def bi_interaction(fields: Sequence[Tensor]) -> Tensor:
    """The sum of the products of every pair of fields."""
    stacked = torch.stack(torch.broadcast_tensors(*fields))
    return (stacked.sum(0).square() - stacked.square().sum(0)) / 2
