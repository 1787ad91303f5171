"""Sums over bags of rows, with a backward pass that is several times faster on a CPU than PyTorch's own.

Shapes: N rows of a table, B bags, K rows in a bag, D width.
"""

import warnings
from functools import reduce
from operator import add
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coclick.training.encoding import PADDING, take
from coclick.training.nn.static import is_exporting, is_static

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta|Sparse invariant", module=__name__)

MIN_SPREAD_ROWS, PADDING_COPIES = 16_384, 1024


def weighted_sums(table: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
    """(table[bags] * weights[..., None]).sum(1), from [N, D], [B, K] and [B, K]."""
    if is_exporting():
        # It is given a whole catalog, so a column at a time bounds the memory.
        return reduce(
            add,
            (take(table, rows) * scale[:, None] for rows, scale in zip(bags.unbind(1), weights.unbind(1), strict=True)),
        )
    if is_static():
        return (take(table, bags) * weights[..., None]).sum(1)
    # A sparse matrix cannot be bf16, nor have more entries in a row than it has columns.
    if table.is_cpu and table.dtype != torch.bfloat16 and len(table) >= bags.shape[1]:
        return _WeightedSums.apply(table, bags, weights)
    return F.embedding_bag(bags, table.to(weights.dtype), mode="sum", per_sample_weights=weights)


def spread_padding(table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A table and rows that gather the same values, and whose gradients a GPU sums quickly.

    It adds to one address one value at a time, and half of the rows may be padding, so that gets many copies.
    """
    table = table.float()  # a sum of many gradients would lose the later ones in bf16
    if rows.numel() < MIN_SPREAD_ROWS:
        return table, rows
    copies = torch.arange(rows.numel(), device=rows.device).view_as(rows) % PADDING_COPIES + len(table)
    return torch.cat([table, table[:1].expand(PADDING_COPIES, *table.shape[1:])]), rows.where(rows != PADDING, copies)


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(table, bags, weights)
        return F.embedding_bag(bags, table.detach(), mode="sum", per_sample_weights=weights.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, bags, weights = (saved.detach() for saved in context.saved_tensors)
        gradient = gradient.contiguous()
        # The table's gradient is the same kind of sum, with rows and bags transposed.
        order, counts = bags.flatten().argsort(stable=True), bags.flatten().bincount(minlength=len(table))
        bag_ids, sorted_weights = order.int() // bags.shape[1], weights.flatten().index_select(0, order)
        table_grad = F.embedding_bag(
            bag_ids, gradient, (counts.cumsum(0) - counts).int(), mode="sum", per_sample_weights=sorted_weights
        )

        starts, shape = torch.arange(len(bags) + 1, dtype=bags.dtype) * bags.shape[1], (len(bags), len(table))
        pattern = torch.sparse_csr_tensor(starts, bags.flatten(), weights.flatten(), shape, check_invariants=False)
        weights_grad = torch.sparse.sampled_addmm(pattern, gradient, table.T, beta=0).values().view_as(weights)
        return table_grad, None, weights_grad
