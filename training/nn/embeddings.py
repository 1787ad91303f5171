"""One table of vectors for every field. A step updates only the rows that it used, by row-wise AdaGrad."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.training.data.vocabulary import Vocabulary
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup

INITIAL_SPREAD = 0.02
# Keeps a row that was met once, faintly, from taking a full step.
SQUARES_FLOOR = 1e-2
# The share of its sums that a warm start keeps. Sums that only grew would leave a busy row unable to learn.
SQUARES_INHERITED = 0.5


class Embeddings(nn.Module):
    vectors: Tensor  # [rows, D]
    squares: Tensor  # [rows] each row's running sum of squared gradients

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        # Buffers, not parameters: autograd would build a gradient as large as the table.
        self.register_buffer("vectors", torch.randn(rows, width).mul_(INITIAL_SPREAD))
        self.register_buffer("squares", torch.zeros(rows))
        self.vectors[0] = 0
        self._used: list[tuple[Tensor, Tensor]] = []

    def forward(self, bags: Tensor) -> Tensor:
        """The sum of each bag's rows: [B, F] to [B, D]."""
        sums = F.embedding_bag(bags, self.vectors, mode="sum")
        if torch.is_grad_enabled():
            self._used.append((bags, sums.requires_grad_()))
        return sums

    @torch.no_grad()
    def step(self, learning_rate: float, ranks: ProcessGroup = SINGLE_PROCESS) -> None:
        rows, gradient = _gradient_by_row([(bags, sums.grad) for bags, sums in self._used if sums.grad is not None])
        if ranks.count > 1:
            # Only the rows that some rank used are sent, and every rank then takes the same step.
            rows, gradient = ranks.gather(rows.int(), gradient)
            rows, gradient = _gradient_by_row([(rows[:, None], gradient)])
        squares = self.squares.index_select(0, rows) + gradient.norm(dim=1).square() / gradient.shape[1]
        self.squares.index_copy_(0, rows, squares)
        rates = -learning_rate * (squares + SQUARES_FLOOR).rsqrt()
        self.vectors.index_copy_(0, rows, self.vectors.index_select(0, rows).addcmul_(gradient, rates[:, None]))
        self.vectors[0] = 0
        self._used.clear()

    def inherit(self, earlier: "Embeddings", theirs: Vocabulary, ours: Vocabulary) -> None:
        """Take over an earlier model's vectors. A newly admitted value starts near the vector that stood for it."""
        rows, new = (torch.from_numpy(array) for array in ours.rows_in(theirs))
        self.vectors = earlier.vectors[rows] + self.vectors * new[:, None]
        self.squares = SQUARES_INHERITED * earlier.squares[rows] * ~new


def _gradient_by_row(used: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The distinct rows in the bags, and for each the sum of the gradients of the bags that hold it."""
    gradient = torch.cat([of_bags for _, of_bags in used])
    numbers = torch.arange(len(gradient), dtype=torch.int32, device=gradient.device).split(
        [len(bags) for bags, _ in used]
    )
    # Field by field, so that rows which lie together in the table are sorted from places that lie together.
    holders = torch.cat([each.repeat(bags.shape[1]) for each, (bags, _) in zip(numbers, used, strict=True)])
    ordered, places = torch.cat([bags.T.flatten() for bags, _ in used]).sort(stable=True)
    rows, counts = ordered.unique_consecutive(return_counts=True)
    starts = (counts.cumsum(0) - counts).int()
    return rows.long(), F.embedding_bag(holders.index_select(0, places), gradient, starts, mode="sum")
