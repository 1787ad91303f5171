"""An outcome's own weights, over the network that it shares with the click.

Shapes: P pages, T shown items a page.
"""

import torch
from torch import Tensor, nn

from coclick.training.data.base_rates import LAST_POSITION
from coclick.training.encoding import take

TOWER_WIDTH = 32
UNCALIBRATED = 1.0, 0.0


class OutcomeHead(nn.Module):
    """A rare outcome has too few positives to learn much alone, so it also weighs what the click has learned."""

    calibration: Tensor  # the slope and shift of its logits, which are fitted after training

    def __init__(self, hidden: int) -> None:
        super().__init__()
        output = nn.Linear(TOWER_WIDTH, 1, bias=False)
        nn.init.zeros_(output.weight)
        self.tower = nn.Sequential(nn.Linear(hidden, TOWER_WIDTH), nn.ReLU(inplace=True), output)
        self.level = nn.Parameter(torch.zeros(()))
        self.position_terms = nn.Parameter(torch.zeros(LAST_POSITION + 1))
        self.click_weights = nn.Parameter(torch.zeros(2))  # of the click's score, and of its position term
        self.register_buffer("calibration", torch.tensor(UNCALIBRATED))

    def forward(self, score: Tensor, click_terms: Tensor, positions: Tensor | None) -> Tensor:
        """Logits, from the tower's score [P, T] and the click's two terms [P, T, 2]."""
        logits = score + self.level + (click_terms.detach() * self.click_weights).sum(2)
        if positions is not None:
            logits = logits + take(self.position_terms, positions.clamp(max=LAST_POSITION))
        return logits * self.calibration[0] + self.calibration[1]
