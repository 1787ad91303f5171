"""Numbers the rows of a table that a batch reaches, in the order in which they are added. Row 0 is padding."""

from collections.abc import Iterable

import torch
from torch import Tensor

from coclick.training.encoding import PADDING, take


class Numbering:
    """Consecutively. A mask over all the rows is faster than sorting."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self.numbers = torch.zeros(rows, dtype=torch.int32, device=device)
        self.unnumbered = torch.ones_like(self.numbers, dtype=torch.bool)
        self.unnumbered[PADDING] = False
        self.added, self.count = [self.numbers.new_zeros(1).long()], 1

    def add(self, *groups: Tensor) -> Tensor:
        """Number the rows that have no number yet, and return them."""
        marks = torch.zeros_like(self.unnumbered)
        for rows in groups:
            marks.index_fill_(0, rows.flatten().long(), True)
        new = marks.logical_and_(self.unnumbered).nonzero().squeeze(1)
        self.unnumbered.index_fill_(0, new, False)
        self.numbers.index_copy_(0, new, self._next_numbers(new))
        return new

    def __call__(self, rows: Tensor) -> Tensor:
        return take(self.numbers, rows).long()

    def _next_numbers(self, new: Tensor) -> Tensor:
        self.added.append(new)
        self.count += len(new)
        return torch.arange(self.count - len(new), self.count, dtype=torch.int32, device=new.device)


class FixedNumbering(Numbering):
    """Each addition takes a fixed range of numbers, whose unused part is padding. Only the rows added are touched.

    `capacities` must be at least the numbers of new rows. Without one, an addition has room for all that it is given.
    """

    def __init__(self, rows: int, device: torch.device, capacities: Iterable[int] = ()) -> None:
        self.numbers, self.capacities = torch.empty(rows, dtype=torch.int32, device=device), iter(capacities)
        self.added, self.count = [self.numbers.new_zeros(1).long()], 1

    def add(self, *groups: Tensor) -> Tensor:
        rows, numbered = torch.cat([group.flatten().long() for group in groups]), torch.cat(self.added)
        # A row is new in the one slot that wins the first write, unless the second write gives it its number back.
        slots = torch.arange(self.count, self.count + len(rows), dtype=torch.int32, device=rows.device)
        self.numbers[rows] = slots
        self.numbers[numbered] = torch.arange(self.count, dtype=torch.int32, device=rows.device) * (numbered != PADDING)
        is_new = take(self.numbers, rows) == slots
        capacity = min(next(self.capacities, len(rows)), len(rows), len(self.numbers))
        new = rows.new_zeros(1 + capacity).scatter_(0, is_new.cumsum(0) * is_new, rows)[1:]
        self.numbers[new] = self._next_numbers(new) * (new != PADDING)
        return new
