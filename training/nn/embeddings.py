"""One table of vectors for every field. A step updates only the rows that it used, by row-wise AdaGrad."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.training.data.vocabulary import Vocabulary
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.encoding import PADDING, take
from coclick.training.nn.static import is_static

INITIAL_STD = 0.02
# Stops a row with one tiny gradient from taking a full step.
SQUARES_FLOOR = 1e-2
# The share of AdaGrad's sums that a warm start keeps. If they only grew, a frequent row would stop learning.
SQUARES_INHERITED = 0.5
# With more samples than this for each of its values, a field gains more from another epoch than it overfits.
RESET_SAMPLES_PER_VALUE = 200


class Embeddings(nn.Module):
    vectors: Tensor  # [rows, D]
    squares: Tensor  # [rows] each row's running sum of squared gradients

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        # Buffers, not parameters: autograd would build a gradient as large as the table.
        self.register_buffer("vectors", torch.randn(rows, width).mul_(INITIAL_STD))
        self.register_buffer("squares", torch.zeros(rows))
        self.vectors[0] = 0
        self._used: list[tuple[Tensor, Tensor]] = []

    def forward(self, bags: Tensor) -> Tensor:
        """The sum of each bag's rows: [B, F] to [B, D]."""
        sums = take(self.vectors, bags).sum(1) if is_static() else F.embedding_bag(bags, self.vectors, mode="sum")
        if torch.is_grad_enabled():
            self._used.append((bags, sums.requires_grad_()))
        return sums

    def pooled(self, bags: Tensor) -> Tensor:
        """[..., L] to [..., D]. Dividing by the root of a bag's size keeps long bags on the scale of short ones."""
        sums = self(bags.flatten(0, -2)).view(*bags.shape[:-1], -1)
        return sums * (bags != 0).sum(-1, keepdim=True).clamp(min=1).float().rsqrt()

    @torch.no_grad()
    def step(self, learning_rate: float, group: ProcessGroup = SINGLE_PROCESS) -> None:
        used = [(bags, sums.grad) for bags, sums in self._used if sums.grad is not None]
        rows, gradient = _gradient_by_slot(used, len(self.vectors)) if is_static() else _gradient_by_row(used)
        if group.size > 1:
            # Only the rows that some rank used are sent, and every rank then takes the same step.
            rows, gradient = group.all_gather(rows.int(), gradient)
            rows, gradient = _gradient_by_row([(rows[:, None], gradient)])
        is_trained = rows != PADDING
        squares = self.squares.index_select(0, rows) + is_trained * gradient.norm(dim=1).square() / gradient.shape[1]
        self.squares.index_copy_(0, rows, squares)
        rates = -learning_rate * (squares + SQUARES_FLOOR).rsqrt() * is_trained
        self.vectors.index_copy_(0, rows, self.vectors.index_select(0, rows).addcmul_(gradient, rates[:, None]))
        self._used.clear()

    def reset(self, vocabulary: Vocabulary, samples: int, seed: int) -> None:
        """Draw new vectors for the fields whose values each have few of the samples, such as the ids."""
        random = torch.Generator().manual_seed(seed)
        for field, size in vocabulary.sizes.items():
            if samples < RESET_SAMPLES_PER_VALUE * size:
                rows = slice(vocabulary.unknown[field] + 1, vocabulary.unknown[field] + 1 + size)
                self.vectors[rows] = torch.randn(size, self.vectors.shape[1], generator=random).mul_(INITIAL_STD)
                self.squares[rows] = 0

    def inherit(self, parent: Embeddings, parent_vocabulary: Vocabulary, vocabulary: Vocabulary) -> None:
        """Copy the parent's vectors. A newly admitted value starts near its field's unknown vector."""
        rows, new = (torch.from_numpy(array) for array in vocabulary.map_rows(parent_vocabulary))
        self.vectors = parent.vectors[rows] + self.vectors * new[:, None]
        self.squares = SQUARES_INHERITED * parent.squares[rows] * ~new


def _gradient_by_row(used: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The distinct rows in the bags, and for each the sum of the gradients of the bags that hold it."""
    gradient = torch.cat([bag_gradient for _, bag_gradient in used])
    numbers = torch.arange(len(gradient), dtype=torch.int32, device=gradient.device).split(
        [len(bags) for bags, _ in used]
    )
    # Flatten field by field for memory locality: a field's rows are adjacent in the table, and so in the sort.
    bag_ids = torch.cat([part.repeat(bags.shape[1]) for part, (bags, _) in zip(numbers, used, strict=True)])
    ordered, order = torch.cat([bags.T.flatten() for bags, _ in used]).sort(stable=True)
    rows, counts = ordered.unique_consecutive(return_counts=True)
    starts = (counts.cumsum(0) - counts).int()
    return rows.long(), F.embedding_bag(bag_ids.index_select(0, order), gradient, starts, mode="sum")


def _gradient_by_slot(used: list[tuple[Tensor, Tensor]], table_rows: int) -> tuple[Tensor, Tensor]:
    """The same with fixed shapes: a row is repeated, with its whole gradient, for each slot that holds it."""
    rows = torch.cat([bags.flatten() for bags, _ in used]).long()
    gradient = torch.cat([each[:, None].expand(-1, bags.shape[1], -1).flatten(0, 1) for bags, each in used])
    slots, winners = torch.arange(len(rows), device=rows.device), rows.new_empty(table_rows)
    # A row's gradients are summed in whichever of its slots wins this write. Padding's need no sum.
    winners[rows] = slots
    winners = torch.where(rows != PADDING, take(winners, rows), slots)
    return rows, take(torch.zeros_like(gradient).index_add_(0, winners, gradient), winners)
