"""The declared inputs of a batch.

Shapes: P pages, T shown items a page, S clicks of history, U distinct items.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.inputs.encoder import InputEncoder

# The share of pages that lose each field in training, and the share that lose all of them.
FIELD_DROPOUT = 0.03


class Input(NamedTuple):
    """One feature's tensors: [P, ...] for a request's or a user's, and [P, T, ...] for an item's."""

    dense: Tensor  # all zero where it is missing
    tokens: Tensor | None


@dataclass(frozen=True, eq=False)
class Inputs(Mapping[str, Input]):
    """A batch's inputs, by the feature's column."""

    encoder: InputEncoder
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

    def drop_fields(self, field_needs: list[Tensor]) -> Inputs:
        """Make some pages' fields missing, so that the model learns what to do when a request leaves one out."""
        encoder, device = self.encoder, self.page.dense.device
        if not encoder.fields:
            return self
        drawn = torch.rand(len(self.page.dense), 1 + len(encoder.fields), device=device) < FIELD_DROPOUT
        dropped = (drawn[:, :1] | drawn[:, 1:]).float()
        parts = []
        for encoded, needs in zip((self.page, self.row), field_needs, strict=True):
            by_page = (len(dropped), *[1] * (encoded.dense.dim() - 2), -1)
            tokens = dict(encoded.tokens)
            for number, column in enumerate(encoder.fields):
                if column in tokens:
                    missing = torch.zeros_like(tokens[column])
                    missing[..., 0].fill_(encoder.missing_rows[column])
                    tokens[column] = torch.where(dropped[:, number].view(by_page) > 0, missing, tokens[column])
            parts.append(Encoded(encoded.dense * (dropped @ needs == 0).view(*by_page[:-1], needs.shape[1]), tokens))
        return replace(self, page=parts[0], row=parts[1])
