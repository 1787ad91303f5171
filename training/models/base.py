"""What every network shares: the query, user, item and statistical inputs, the final MLP, and position.

Shapes: P pages, T shown items a page, S clicks of history, U distinct items, D width.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from coclick.settings import Network
from coclick.training.batches import PAGE_FEATURES, ROW_FEATURES, Batch, take
from coclick.training.models.parts import mlp

# Positions past this share its bias.
LAST_POSITION = 200


@dataclass(frozen=True)
class Vectors:
    items: Tensor  # [U, D]
    user: Tensor  # [P, D]
    query: Tensor  # [P, D]


class CtrNetwork(nn.Module):
    """A model is its interest(): what the user's behaviour says about each item shown."""

    layers: ClassVar[list[int]] = [256, 128, 64]
    # The width of interest(), in multiples of D.
    interests: ClassVar[int] = 1

    def __init__(self, config: Network) -> None:
        super().__init__()
        self.config = config
        widths = config.layers or self.layers
        # The MLP's first layer in two halves, so that the page's half is computed once a page.
        self.from_page = nn.Linear(2 * config.width + PAGE_FEATURES, widths[0])
        self.from_row = nn.Linear((1 + self.interests) * config.width + ROW_FEATURES, widths[0], bias=False)
        self.head = mlp([*widths, 1])
        # Added last and apart, so that being shown first is not mistaken for being good.
        self.position_bias = nn.Parameter(torch.zeros(LAST_POSITION + 1))

    def start_at(self, logit: float) -> None:
        """Begin by predicting the overall click rate."""
        nn.init.constant_(self.head.get_parameter(f"{len(self.head) - 1}.bias"), logit)

    def interest(self, batch: Batch, items: Tensor, targets: Tensor) -> Tensor:
        """From items [U, D] and targets [P, T, D] to [P, T, interests * D]."""
        raise NotImplementedError

    def forward(self, batch: Batch, vectors: Vectors) -> Tensor:
        """Logits, [P, T]."""
        targets = take(vectors.items, batch.targets)
        page = torch.cat([vectors.query, vectors.user, batch.page_features], dim=1)
        row = torch.cat([targets, self.interest(batch, vectors.items, targets), batch.row_features], dim=2)
        logits = self.head(self.from_row(row).add_(self.from_page(page)[:, None])).squeeze(2)
        if self.config.position:
            logits = logits + take(self.position_bias, batch.positions.clamp(max=LAST_POSITION))
        return logits
