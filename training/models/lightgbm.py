"""Gradient-boosted trees. training/boosting.py fits them with LightGBM, and here they are evaluated as tensors.

So they are scored, exported and served like a network, and a server needs no LightGBM. The embedding table holds each
value's click rate, in a column for its field. Shapes: R rows, C columns, N nodes; the rest as in base.py.
"""

from typing import Any

import torch
from torch import Tensor, nn

from coclick.training.batches import Batch
from coclick.training.data.base_rates import LAST_POSITION
from coclick.training.encoding import Encoder, take
from coclick.training.models.base import CtrModule, Vectors

MAX_DEPTH = 8
# Values are rounded to whole multiples of 1 / GRID, so that a server's rounding errors hardly ever change a branch.
GRID = 4096


def columns(batch: Batch, x: Vectors) -> Tensor:
    """[P, T, C]. The first is for the position, and is zero."""
    page, row = batch.inputs.page, batch.inputs.row
    of_page = [
        x.user,
        x.query[:, -1:],
        batch.page_features,
        page.dense,
        *(x.inputs[name][:, -1:] for name in page.tokens),
    ]
    of_row = [x.targets, batch.row_features, row.dense, *(x.inputs[name][..., -1:] for name in row.tokens)]
    # A value's row in the embedding table is its code. A number's buckets are in order.
    page_codes = [batch.user_bags[:, 1:], *(tokens[:, :1] for tokens in page.tokens.values())]
    row_codes = [take(batch.item_bags, batch.targets)[..., 1:], *(tokens[..., :1] for tokens in row.tokens.values())]
    pages, rows = (
        torch.cat([(torch.cat(values, -1) * GRID).round(), *(each.float() for each in codes)], -1)
        for values, codes in ((of_page, page_codes), (of_row, row_codes))
    )
    zeros = torch.zeros_like(rows[..., :1])
    return torch.cat([zeros, pages[:, None] + zeros, rows], 2)


class Forest(nn.Module):
    """One head's trees. Both branches of a leaf lead to itself, so every row can take the same number of steps."""

    roots: Tensor  # [trees]
    column: Tensor  # [N]
    threshold: Tensor  # [N]
    branches: Tensor  # [2 * N] the node for a value up to the threshold, and the node for one above it
    value: Tensor  # [N]
    position_bias: Tensor  # [LAST_POSITION + 1]

    def __init__(self) -> None:
        super().__init__()
        for name in ("roots", "column", "branches"):
            self.register_buffer(name, torch.zeros(2 if name == "branches" else 1, dtype=torch.int64))
        for name, size in {"threshold": 1, "value": 1, "position_bias": LAST_POSITION + 1}.items():
            self.register_buffer(name, torch.zeros(size))
        self.register_load_state_dict_pre_hook(_resize)

    def forward(self, rows: Tensor) -> Tensor:
        """[R, C] to [R]."""
        nodes = self.roots.expand(rows.shape[0], -1)
        for _ in range(MAX_DEPTH):
            is_above = rows.gather(1, take(self.column, nodes)) > take(self.threshold, nodes)
            nodes = take(self.branches, 2 * nodes + is_above.long())
        return take(self.value, nodes).sum(1)

    def position_terms(self, positions: Tensor) -> Tensor:
        return take(self.position_bias, positions.clamp(max=LAST_POSITION))


def _resize(forest: Forest, saved: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, buffer in forest.named_buffers():
        buffer.resize_as_(saved[prefix + name])


class LIGHTGBM(CtrModule):
    def extend(self, encoder: Encoder) -> None:
        self.forests = nn.ModuleList(Forest() for _ in range(1 + len(encoder.card.outcomes)))

    def logits(self, batch: Batch, x: Vectors) -> Tensor:
        rows = columns(batch, x).flatten(0, 1)
        return torch.stack(
            [each(rows).view_as(batch.targets) + each.position_terms(batch.positions) for each in self.heads]
        )

    def position_terms(self, positions: Tensor) -> Tensor:
        return self.heads[0].position_terms(positions)

    @property
    def heads(self) -> list[Forest]:
        return [each for each in self.forests if isinstance(each, Forest)]
