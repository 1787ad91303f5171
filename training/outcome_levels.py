"""Calibrates the outcomes' heads after training.

The newest pages have no outcome labels yet, and training on their clicks moves the shared network under the heads.
"""

import numpy as np
import torch
from torch import Tensor

from coclick.training.data.base_rates import logistic_regression
from coclick.training.data.streaming import Stream
from coclick.training.model import Model


def outcome_levels(model: Model) -> dict[str, Tensor]:
    """By outcome: the bias that all of its head's logits have."""
    heads = zip(model.card.outcomes, model.network.outcomes, strict=True)
    return {outcome.name: head.get_parameter("level").data for outcome, head in heads}


def calibrate_heads(stream: Stream) -> None:
    """Fit each head's slope and shift on the newest pages with known labels."""
    for column, outcome in enumerate(stream.model.card.outcomes):
        periods, parts = stream.folder.manifest.outcome_splits[outcome.name].level, []
        for pages, catalog in stream(stream.folder.chunks(*periods), {outcome.name: periods}):
            pair = torch.stack(
                [stream.model.outcome_logits(pages, catalog)[:, column], pages.outcome_labels[:, column]]
            )
            parts.append(pair[:, ~pair[1].isnan()].double().cpu().numpy())
        if parts and (known := np.concatenate(parts, axis=1)).size and np.isfinite(known).all():
            calibration = stream.model.network.outcomes[column].calibration
            calibration.copy_(torch.tensor(_slope_and_shift(*known)))


def _slope_and_shift(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Few positives leave the slope near 1, and the shift finite."""
    centre, zeros = logits.mean(), np.zeros(len(logits))
    slope, shift = logistic_regression(
        np.stack([logits - centre, zeros + 1]), zeros + centre, labels, np.array([1.0, 0])
    )
    return slope, shift + centre * (1 - slope)
