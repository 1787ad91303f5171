"""Calibrates the outcomes' heads after training.

The newest pages have no outcome labels yet, and training on their clicks moves the shared network under the heads.
"""

import numpy as np
from torch import Tensor

from coclick.training.data.base_rates import sigmoid
from coclick.training.data.streaming import Stream
from coclick.training.model import Model


def outcome_levels(model: Model) -> dict[str, Tensor]:
    """By outcome: the bias that all of its head's logits have."""
    heads = zip(model.card.outcomes, model.network.outcomes, strict=True)
    return {outcome.name: head.get_parameter("level").data for outcome, head in heads}


def fit_levels(stream: Stream) -> None:
    """Shift each head, so that it predicts as many positives as the newest pages with known labels have."""
    for column, (name, level) in enumerate(outcome_levels(stream.model).items()):
        periods, logits, positives = stream.folder.manifest.outcome_splits[name].level, [], 0.0
        for pages, catalog in stream(stream.folder.chunks(*periods), {name: periods}):
            labels = pages.outcome_labels[:, column]
            logits.append(stream.model.outcome_logits(pages, catalog)[~labels.isnan(), column].double().cpu().numpy())
            positives += float(labels.nansum())
        if logits:
            level += _shift(np.concatenate(logits), positives)


def _shift(logits: np.ndarray, positives: float) -> float:
    """By bounded Newton steps. A weak prior at zero keeps it finite when there are no positives."""
    shift = 0.0
    for _ in range(20):
        rates = sigmoid(logits + shift)
        shift += float(np.clip((positives - rates.sum() - shift) / ((rates * (1 - rates)).sum() + 1), -1, 1))
    return shift
