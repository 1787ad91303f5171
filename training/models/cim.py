"""Candidate Items Modelling (Zheng et al., 2022): DIN, and the candidates weighted by their chance of being shown."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.encoding import take
from coclick.training.models.base import Vectors
from coclick.training.models.din import DIN
from coclick.training.models.parts import SelfAttention, masked_mean


class CIM(DIN):
    row_vectors = 3

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.encoder = SelfAttention(config.width)
        self.shown = nn.Linear(config.width, 1)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        candidates, logits = self._candidates(batch, x)
        context = masked_mean(candidates * logits.sigmoid()[..., None], batch.candidates != 0)
        return [*super().interests(batch, x), context[:, None]]

    def auxiliary_loss(self, batch: Batch, x: Vectors) -> Tensor:
        _, logits = self._candidates(batch, x)
        shown = torch.any(batch.candidates[:, :, None] == batch.targets[:, None], dim=2) | batch.dropped_candidates
        losses = F.binary_cross_entropy_with_logits(logits, shown.to(logits), batch.candidates != 0, reduction="none")
        return losses.mean(1).sum()

    def _candidates(self, batch: Batch, x: Vectors) -> tuple[Tensor, Tensor]:
        """Each candidate after attending to the others [P, C, D], and the logit that it is shown [P, C]."""
        candidates = take(x.items, batch.candidates) + (x.user + x.query)[:, None]
        encoded = self.encoder(candidates, batch.candidates[:, None] != 0)
        return encoded, self.shown(encoded).squeeze(2)
