"""Parts that the networks share.

Shapes: B any batch, T queries, K keys, D width, A the width of an attention MLP's hidden layer.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """A ReLU and a linear layer for each step from one width to the next."""
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([nn.ReLU(inplace=True), nn.Linear(inputs, outputs)])
    return layers


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """A softmax over the last axis where the mask holds. With nothing there, all weights are zero."""
    return torch.where(mask, scores, -1e4).softmax(-1) * mask


class Relevance(nn.Module):
    """MLP([q, k, q - k, q * k]) for every query and key, with the terms in q or k alone computed once each."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(4 * width, hidden)
        self.output = nn.Linear(hidden, 1)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[B, T, D] and [B, K, D] to [B, T, K]."""
        of_query, of_key, of_difference, of_product = self.hidden.weight.chunk(4, dim=1)
        hidden = F.linear(queries[:, :, None] * keys[:, None], of_product)  # [B, T, K, A]
        hidden += F.linear(queries, of_query + of_difference, self.hidden.bias)[:, :, None]
        hidden += F.linear(keys, of_key - of_difference)[:, None]
        return self.output(hidden.relu_()).squeeze(-1)
