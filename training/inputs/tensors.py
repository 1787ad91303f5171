"""Encoded inputs. The dense values of all features share one matrix, so a batch costs the same however many there are.

Shapes: P pages, T shown items a page, S clicks of history, U distinct items, W dense values, L tokens of a value.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from coclick.training.inputs.encoder import InputEncoder

# The share of pages that lose each field in training, and the share that lose all of them.
FIELD_DROPOUT = 0.03


@dataclass(frozen=True)
class Encoded:
    dense: Tensor  # [..., W]
    tokens: dict[str, Tensor]  # [..., L] rows of the embedding table, by the feature's column

    def map(self, change: Callable[[Tensor], Tensor]) -> "Encoded":
        return Encoded(change(self.dense), {column: change(rows) for column, rows in self.tokens.items()})

    def to(self, device: torch.device) -> "Encoded":
        return self.map(lambda tensor: tensor.to(device))

    def append(self, other: "Encoded") -> "Encoded":
        tokens = {column: append_rows(rows, other.tokens[column]) for column, rows in self.tokens.items()}
        return Encoded(torch.cat([self.dense, other.dense]), tokens)


def append_rows(first: Tensor, second: Tensor) -> Tensor:
    """Two matrices of padded lists as one."""
    width = max(first.shape[1], second.shape[1])
    return torch.cat([F.pad(part, (0, width - part.shape[1])) for part in (first, second)])


class Input(NamedTuple):
    """One feature's tensors: [P, ...] for a request's or a user's, and [P, T, ...] for an item's."""

    dense: Tensor  # all zero where it is missing
    tokens: Tensor | None


@dataclass(frozen=True, eq=False)
class Inputs(Mapping[str, Input]):
    """A batch's inputs, by the feature's column."""

    encoder: "InputEncoder"
    page: Encoded  # [P]
    row: Encoded  # [P, T]
    content: Encoded  # [U] what goes into the items' vectors

    def __getitem__(self, column: str) -> Input:
        for encoded, owners in ((self.page, self.encoder.page_owners), (self.row, self.encoder.row_owners)):
            if column in owners or column in encoded.tokens:
                slots = [slot for slot, owner in enumerate(owners) if owner == column]
                return Input(encoded.dense[..., slots], encoded.tokens.get(column))
        raise KeyError(column)

    def __iter__(self) -> Iterator[str]:
        return (feature.column for feature in self.encoder.features)

    def __len__(self) -> int:
        return len(self.encoder.features)

    def drop_fields(self) -> "Inputs":
        """Make some pages' fields missing, so that the model learns what to do when a request leaves one out."""
        encoder, device = self.encoder, self.page.dense.device
        if not encoder.fields:
            return self
        drawn = torch.rand(len(self.page.dense), 1 + len(encoder.fields), device=device) < FIELD_DROPOUT
        dropped = (drawn[:, :1] | drawn[:, 1:]).float()
        parts = []
        for encoded, needs in zip((self.page, self.row), encoder.field_needs(device), strict=True):
            by_page = (len(dropped), *[1] * (encoded.dense.dim() - 2), -1)
            tokens = dict(encoded.tokens)
            for number, column in enumerate(encoder.fields):
                if column in tokens:
                    missing = torch.zeros_like(tokens[column])
                    missing[..., 0] = encoder.missing_rows[column]
                    tokens[column] = torch.where(dropped[:, number].view(by_page) > 0, missing, tokens[column])
            parts.append(Encoded(encoded.dense * (dropped @ needs == 0).view(*by_page[:-1], needs.shape[1]), tokens))
        return replace(self, page=parts[0], row=parts[1])
