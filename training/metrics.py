"""Log loss, AUCs and calibration, each with a 95% interval.

A user's rows are alike, so intervals take users as the independent units. Each estimate carries every user's
first-order effect on it, and the interval of a paired difference comes from the differences of those effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    value: float
    effects: np.ndarray  # by user; they sum to zero

    @property
    def margin(self) -> float:
        return Z_95 * float(np.linalg.norm(self.effects))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.effects - other.effects)

    @classmethod
    def over_seeds(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """The mean of runs on the same rows. Each seed is one more independent effect, beside the users."""
        values = np.array([run.value for run in runs])
        of_seeds = (values - values.mean()) / np.sqrt(max(len(runs) * (len(runs) - 1), 1))
        return cls(float(values.mean()), np.append(np.mean([run.effects for run in runs], axis=0), of_seeds))

    def summary(self) -> dict[str, float]:
        return {"value": self.value, "low": self.value - self.margin, "high": self.value + self.margin}


Measured = dict[str, Estimate | None]


@dataclass(frozen=True)
class Outcomes:
    """What happened to some shown items. Pages and users are numbered from 0."""

    labels: np.ndarray
    pages: np.ndarray
    users: np.ndarray

    def where(self, chosen: np.ndarray) -> "Outcomes":
        return Outcomes(self.labels[chosen], self.pages[chosen], self.users[chosen])

    def estimate(self, value: float, effects: np.ndarray) -> Estimate:
        return Estimate(float(value), np.bincount(self.users, effects))


def log_loss(outcomes: Outcomes, scores: np.ndarray) -> Estimate:
    losses = -np.log(np.clip(np.where(outcomes.labels, scores, 1 - scores), 1e-7, None))
    return outcomes.estimate(losses.mean(), (losses - losses.mean()) / len(losses))


def calibration(outcomes: Outcomes, scores: np.ndarray) -> Estimate | None:
    """Predicted clicks over real ones."""
    if not (clicks := outcomes.labels.sum()):
        return None
    ratio = scores.sum() / clicks
    return outcomes.estimate(ratio, (scores - ratio * outcomes.labels) / clicks)


def auc(outcomes: Outcomes, scores: np.ndarray) -> Estimate | None:
    """None where there is only one class. The effects are DeLong's."""
    labels = outcomes.labels
    if labels.all() or not labels.any():
        return None
    wins = _share_of_pairs_won(labels, scores, np.zeros(len(labels), np.int64))
    value = wins[labels].mean()
    return outcomes.estimate(value, (wins - value) / np.where(labels, labels.sum(), (~labels).sum()))


def mean_auc(outcomes: Outcomes, scores: np.ndarray, groups: np.ndarray) -> Estimate | None:
    """The plain mean of the AUCs of those pages, or users, that have both classes."""
    labels = outcomes.labels
    clicks, sizes = np.bincount(groups, labels), np.bincount(groups)
    mixed = (clicks > 0) & (clicks < sizes)
    if not mixed.any():
        return None
    shares = np.where(labels & mixed[groups], 1 / np.maximum(clicks, 1)[groups], 0) / mixed.sum()
    wins = _share_of_pairs_won(labels, scores, groups)
    value = shares @ wins
    return outcomes.estimate(value, shares * (wins - value))


def measure(outcomes: Outcomes, scores: np.ndarray) -> Measured:
    return {
        "log_loss": log_loss(outcomes, scores),
        "auc": auc(outcomes, scores),
        "user_auc": mean_auc(outcomes, scores, outcomes.users),
        "page_auc": mean_auc(outcomes, scores, outcomes.pages),
        "calibration": calibration(outcomes, scores),
    }


def difference(ours: Measured, theirs: Measured) -> Measured:
    return {name: own - other if own and (other := theirs[name]) else None for name, own in ours.items()}


def summaries(measured: Measured) -> dict[str, dict[str, float] | None]:
    return {name: estimate.summary() if estimate else None for name, estimate in measured.items()}


def reliability(labels: np.ndarray, scores: np.ndarray, bins: int = 10) -> list[tuple[float, float]]:
    """The mean score and the real click rate of equal shares of the rows, from the lowest scores up."""
    shares = np.array_split(np.argsort(scores, kind="stable"), min(bins, len(scores)))
    return [(float(scores[rows].mean()), float(labels[rows].mean())) for rows in shares]


def _share_of_pairs_won(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the share of its pairs with its group's other class that are in the right order. Ties are half."""
    ranks = np.unique_inverse(scores).inverse_indices
    keys = groups * len(scores) + ranks
    wins = np.zeros(len(labels))
    for side in (labels, ~labels):
        others = np.sort(keys[~side])
        first, last = (np.searchsorted(others, (groups[side] + step) * len(scores)) for step in (0, 1))
        below = (np.searchsorted(others, keys[side], "left") + np.searchsorted(others, keys[side], "right")) / 2 - first
        wins[side] = below / np.maximum(last - first, 1)
    return np.where(labels, wins, 1 - wins)
