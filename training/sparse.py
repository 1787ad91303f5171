"""Sums over bags of rows, with a backward pass that is several times quicker on a CPU than PyTorch's own.

Shapes: N rows of a table, B bags, K rows in a bag, D width.
"""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta|Sparse invariant checks", module=__name__)


def gradient_by_row(bags: Tensor, gradient: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The distinct rows in bags [B, K], and for each the weighted sum of the gradients [B, D] of the bags it is in."""
    ordered, places = bags.flatten().sort(stable=True)
    rows, counts = ordered.unique_consecutive(return_counts=True)
    if weights is not None:
        weights = weights.flatten().index_select(0, places)
    holders = torch.arange(len(bags), device=bags.device).repeat_interleave(bags.shape[1]).index_select(0, places)
    return rows.long(), F.embedding_bag(
        holders, gradient, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights
    )


def weighted_sums(table: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
    """(table[bags] * weights[..., None]).sum(1), from [N, D], [B, K] and [B, K]."""
    if table.is_cpu:
        return _WeightedSums.apply(table, bags, weights)
    return F.embedding_bag(bags, table.float(), mode="sum", per_sample_weights=weights.float())


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(table, bags, weights)
        return F.embedding_bag(bags, table.detach(), mode="sum", per_sample_weights=weights.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, bags, weights = (saved.detach() for saved in context.saved_tensors)
        gradient = gradient.contiguous()
        rows, sums = gradient_by_row(bags, gradient, weights)
        starts = torch.arange(len(bags) + 1, dtype=bags.dtype) * bags.shape[1]
        pattern = torch.sparse_csr_tensor(starts, bags.flatten(), weights.flatten(), (len(bags), len(table)))
        of_weights = torch.sparse.sampled_addmm(pattern, gradient, table.T, beta=0).values().view_as(weights)
        return torch.zeros_like(table).index_copy_(0, rows, sums), None, of_weights
