"""What every network shares: the query, user, item and statistical inputs, the final MLP, and position.

Shapes: P pages, T shown items a page, S clicks of history, U distinct items, D width,
H heads: the click's, then each outcome's.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.data.base_rates import LAST_POSITION
from coclick.training.data.dense_features import PAGE_FEATURES, ROW_FEATURES, added_row_features
from coclick.training.encoding import PADDING, Encoder, take
from coclick.training.models.parts import mlp
from coclick.training.nn.input_layer import input_layers
from coclick.training.nn.outcome_head import OutcomeHead

# Vectors start small, and so their products would be tiny.
PRODUCT_SCALE = 10


@dataclass(frozen=True)
class Vectors:
    items: Tensor  # [U, D]
    targets: Tensor  # [P, T, D]
    user: Tensor  # [P, D]
    query: Tensor  # [P, D]
    diffused: Tensor | None = None  # [U, D] the items with their neighbourhoods aggregated, if precomputed
    inputs: dict[str, Tensor] = field(default_factory=dict)  # [P, D] or [P, T, D] for each input that has tokens


class CatalogVectors(NamedTuple):
    """The part of Vectors that no request changes, for a whole catalog. A server computes it once per release."""

    items: Tensor
    diffused: Tensor | None


class CtrModule(nn.Module):
    """What scoring and export need of a model."""

    def __init__(self, config: Network) -> None:
        super().__init__()
        self.config, self.inputs = config, nn.ModuleDict()

    def extend(self, encoder: Encoder) -> None:
        """Add the weights for what a home declares, so that a model's own __init__ need not know of it."""
        raise NotImplementedError

    def forward(self, batch: Batch, x: Vectors) -> Tensor:
        """The click's logits, [P, T]."""
        return self.logits(batch, x)[0]

    def logits(self, batch: Batch, x: Vectors) -> Tensor:
        """[H, P, T]."""
        raise NotImplementedError

    def position_terms(self, positions: Tensor) -> Tensor:
        """What each position adds to the click's logit."""
        raise NotImplementedError


class CtrNetwork(CtrModule):
    """Most models are just their interests(): what the user's behaviour says about each item shown."""

    layers: ClassVar[list[int]] = [256, 128, 64]
    # How many vectors of width D the MLP is given for a page (query, user), and for a row (item, interests).
    page_vectors: ClassVar[int] = 2
    row_vectors: ClassVar[int] = 2

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        widths = config.layers or self.layers
        # The MLP's first layer in two halves, so that the page's half is computed once per page.
        self.from_page = nn.Linear(self.page_vectors * config.width + PAGE_FEATURES, widths[0])
        self.from_row = nn.Linear(self.row_vectors * config.width + ROW_FEATURES, widths[0], bias=False)
        self.head = mlp([*widths, 1])
        # Added separately at the end, so that being shown first is not mistaken for being good.
        self.position_bias = nn.Parameter(torch.zeros(LAST_POSITION + 1))
        self.outcomes = nn.ModuleList()

    def extend(self, encoder: Encoder) -> None:
        width, hidden = self.config.width, self.from_row.out_features
        if added := added_row_features(encoder) + 2 * width * self.config.adds("products"):
            self.from_row = nn.Linear(self.from_row.in_features + added, hidden, bias=False)
        self.inputs = input_layers(encoder.inputs, width, hidden)
        self.outcomes.extend(OutcomeHead(hidden) for _ in encoder.card.outcomes)

    def logits(self, batch: Batch, x: Vectors) -> Tensor:
        if self.config.adds("products"):
            batch = replace(batch, row_features=torch.cat([batch.row_features, *self.products(batch, x)], dim=2))
        if self.inputs:
            encoded = {"page": batch.inputs.page, "row": batch.inputs.row}
            terms = {
                f"{name}_terms": self.inputs[name](encoded[name], x.inputs) for name in encoded if name in self.inputs
            }
            batch = replace(batch, **terms)
        scores = self.score(batch, x).expand(1 + len(self.outcomes), -1, -1)
        position_terms = self.position_terms(batch.positions)
        if not self.outcomes:
            return scores + position_terms
        click_terms = torch.stack([scores[0] - self.level, position_terms], dim=2)
        positions = batch.positions if self.config.position else None
        others = [head(score, click_terms, positions) for head, score in zip(self.outcomes, scores[1:], strict=True)]
        return torch.stack([scores[0] + position_terms, *others])

    def position_terms(self, positions: Tensor) -> Tensor:
        if not self.config.position:
            return self.position_bias.new_zeros(positions.shape)
        return take(self.position_bias, positions.clamp(max=LAST_POSITION))

    def products(self, batch: Batch, x: Vectors) -> list[Tensor]:
        """The item's vector times the clicks' and the user's. An MLP learns such products only slowly."""
        count = (batch.history != PADDING).sum(1, keepdim=True).clamp(min=1)
        clicks, user = take(x.items, batch.history).sum(1) * count.float().rsqrt(), x.user / batch.user_bags.shape[1]
        return [x.targets * (PRODUCT_SCALE * other)[:, None] for other in (clicks, user)]

    def score(self, batch: Batch, x: Vectors) -> Tensor:
        return self.predict(batch, [x.query, x.user], [x.targets, *self.interests(batch, x)])

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        """Each [P, T, D], or [P, 1, D] if it is the same for the whole page."""
        raise NotImplementedError

    def auxiliary_loss(self, batch: Batch, x: Vectors) -> Tensor | float:
        """Added to the cross entropy, which is summed over the rows."""
        return 0.0

    def predict(self, batch: Batch, per_page: list[Tensor], per_row: list[Tensor]) -> Tensor:
        """Scores, [H, P, T]. A term of [P, T] that is added to them goes to every head."""
        dropout = partial(F.dropout, p=self.config.dropout, training=self.training and torch.is_grad_enabled())
        page = torch.cat([*map(dropout, per_page), batch.page_features], dim=1)
        row = torch.cat([*map(dropout, torch.broadcast_tensors(*per_row)), batch.row_features], dim=2)
        page, row = self.from_page(page), self.from_row(row)
        page = page if batch.page_terms is None else page + batch.page_terms
        hidden = (row if batch.row_terms is None else row + batch.row_terms).add_(page[:, None])
        rows = hidden.relu_().flatten(0, 1)
        scores = [self.head(rows), *(outcome.get_submodule("tower")(rows) for outcome in self.outcomes)]
        return torch.stack(scores).view(-1, *hidden.shape[:2])

    @property
    def level(self) -> Tensor:
        """The bias that every logit has."""
        return self.head.get_parameter(f"{len(self.head) - 1}.bias").data
