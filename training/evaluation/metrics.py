"""Log loss, AUCs, NDCG and calibration, each with a 95% interval.

A user's rows are correlated, so intervals treat users as the independent units. Each estimate carries every user's
first-order effect on it, and the interval of a paired difference comes from the differences of those effects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z_95 = 1.96
# With fewer users, pages or clicks, an interval would not have 95% coverage.
MIN_UNITS, MIN_CLICKS = 30, 25
METRIC_NAMES = {
    "page_auc": "AUC per page",
    "ndcg": "NDCG",
    "user_auc": "AUC per user's day",
    "position_auc": "AUC at the same position",
    "auc": "AUC",
    "log_loss": "Log loss",
    "calibration": "Calibration",
}


@dataclass(frozen=True)
class Estimate:
    value: float
    effects: np.ndarray  # by user; they sum to zero

    @property
    def margin(self) -> float:
        return Z_95 * float(np.linalg.norm(self.effects))

    def __sub__(self, other: Estimate) -> Estimate:
        # Seed effects come last, and a scorer that needs no training has none, so pad with zeros.
        size = max(len(self.effects), len(other.effects))
        ours, theirs = (np.pad(estimate.effects, (0, size - len(estimate.effects))) for estimate in (self, other))
        return Estimate(self.value - other.value, ours - theirs)

    @classmethod
    def over_seeds(cls, runs: Sequence[Estimate]) -> Estimate:
        """The mean of runs on the same rows. Each seed is one more independent effect, in addition to the users."""
        values = np.array([run.value for run in runs])
        seed_effects = (values - values.mean()) / np.sqrt(max(len(runs) * (len(runs) - 1), 1))
        return cls(float(values.mean()), np.append(np.mean([run.effects for run in runs], axis=0), seed_effects))

    def summary(self) -> dict[str, float]:
        return {"value": self.value, "low": self.value - self.margin, "high": self.value + self.margin}


Measured = dict[str, Estimate | None]


@dataclass(frozen=True)
class Outcomes:
    """What happened to some shown items. Pages and users are numbered from 0."""

    labels: np.ndarray
    pages: np.ndarray
    users: np.ndarray
    positions: np.ndarray
    days: np.ndarray

    @property
    def user_days(self) -> np.ndarray:
        days = np.unique_inverse(self.days)
        return self.users * len(days.values) + days.inverse_indices

    def where(self, mask: np.ndarray) -> Outcomes:
        return Outcomes(*(values[mask] for values in vars(self).values()))

    def estimate(self, value: float, effects: np.ndarray) -> Estimate:
        return Estimate(float(value), np.bincount(self.users, effects))


class Scores(NamedTuple):
    """One contender's click probabilities for some shown items."""

    served: np.ndarray  # as a server gives them, with no position
    adjusted: np.ndarray  # with the intercept, the hour and the position fitted on the validation pages
    predicted: np.ndarray  # with the contender's own intercept, for the logged hour and position

    def where(self, mask: np.ndarray) -> Scores:
        return Scores(*(values[mask] for values in self))


def log_loss(outcomes: Outcomes, scores: np.ndarray) -> Estimate:
    losses = -np.log(np.clip(np.where(outcomes.labels, scores, 1 - scores), 1e-7, None))
    return outcomes.estimate(losses.mean(), (losses - losses.mean()) / len(losses))


def calibration(outcomes: Outcomes, scores: np.ndarray) -> Estimate | None:
    """Predicted clicks over real ones."""
    if not (clicks := outcomes.labels.sum()):
        return None
    ratio = scores.sum() / clicks
    return outcomes.estimate(ratio, (scores - ratio * outcomes.labels) / clicks)


def auc(outcomes: Outcomes, scores: np.ndarray, groups: np.ndarray | None = None) -> Estimate | None:
    """Over all pairs, or those within a few large groups. None where there is one class. The effects are DeLong's."""
    labels = outcomes.labels
    groups = np.zeros(len(labels), np.int64) if groups is None else np.unique_inverse(groups).inverse_indices
    if not (is_mixed := mixed_groups(outcomes, groups)).any():
        return None
    wins, counted = _share_of_pairs_won(labels, scores, groups), is_mixed[groups]
    clicks, others = np.bincount(groups, labels & counted), np.bincount(groups, ~labels)
    by_group = np.bincount(groups, wins * labels) / np.maximum(clicks, 1)
    value = wins[labels & counted].mean()
    effects = np.where(labels, wins - value, (wins - by_group[groups]) * (clicks / np.maximum(others, 1))[groups])
    return outcomes.estimate(value, effects * counted / clicks.sum())


def mixed_groups(outcomes: Outcomes, groups: np.ndarray) -> np.ndarray:
    """For each group, whether it has both classes."""
    clicks = np.bincount(groups, outcomes.labels)
    return (clicks > 0) & (clicks < np.bincount(groups))


def mean_auc(outcomes: Outcomes, scores: np.ndarray, groups: np.ndarray) -> Estimate | None:
    """The unweighted mean of the AUCs of those pages, or users' days, that have both classes."""
    return _mean_over_groups(outcomes, groups, _share_of_pairs_won(outcomes.labels, scores, groups))


def ndcg(outcomes: Outcomes, scores: np.ndarray) -> Estimate | None:
    """The mean over the pages that have both classes. Tied items share their ranks' discounts."""
    labels, pages = outcomes.labels, outcomes.pages
    order = np.lexsort((-scores, pages))
    discounts = 1 / np.log2(2 + np.arange(len(pages)) - np.searchsorted(pages[order], pages[order]))
    ties = np.append(0, np.cumsum((np.diff(pages[order]) != 0) | (np.diff(scores[order]) != 0)))
    gains = np.empty(len(pages))
    gains[order] = (np.bincount(ties, discounts) / np.bincount(ties))[ties]
    clicks = np.maximum(np.bincount(pages, labels).astype(int), 1)
    ideal_per_click = np.cumsum(1 / np.log2(2 + np.arange(clicks.max())))[clicks - 1] / clicks
    return _mean_over_groups(outcomes, pages, gains / ideal_per_click[pages])


def measure(outcomes: Outcomes, scores: Scores) -> Measured:
    return {
        "log_loss": log_loss(outcomes, scores.adjusted),
        "auc": auc(outcomes, scores.served),
        "user_auc": mean_auc(outcomes, scores.served, outcomes.user_days),
        "page_auc": mean_auc(outcomes, scores.served, outcomes.pages),
        "position_auc": auc(outcomes, scores.served, outcomes.positions),
        "ndcg": ndcg(outcomes, scores.served),
        "calibration": calibration(outcomes, scores.predicted),
    }


def reliable(outcomes: Outcomes, measured: Measured) -> Measured:
    """Without the figures that too few users, clicks or pages lie behind."""
    clicks = outcomes.labels.sum()
    if len(np.unique(outcomes.users)) < MIN_UNITS or min(clicks, len(outcomes.labels) - clicks) < MIN_CLICKS:
        return dict.fromkeys(measured)
    groups = {"page_auc": outcomes.pages, "ndcg": outcomes.pages, "user_auc": outcomes.user_days}
    return measured | {name: None for name in groups if mixed_groups(outcomes, groups[name]).sum() < MIN_UNITS}


def ranking_metric(measured: Mapping[str, object]) -> str:
    """The one that best shows ranking, of those that have a figure. With one item a page, a user's day stands in."""
    return next((name for name in ("page_auc", "user_auc") if measured.get(name)), "auc")


def difference(ours: Measured, theirs: Measured) -> Measured:
    return {name: value - other if value and (other := theirs[name]) else None for name, value in ours.items()}


def summaries(measured: Measured) -> dict[str, dict[str, float] | None]:
    return {name: estimate.summary() if estimate else None for name, estimate in measured.items()}


def reliability(labels: np.ndarray, scores: np.ndarray, bins: int = 10) -> list[tuple[float, float]]:
    """The mean score and the real click rate of equal-sized bins of rows, from the lowest scores up."""
    groups = np.array_split(np.argsort(scores, kind="stable"), min(bins, len(scores)))
    return [(float(scores[rows].mean()), float(labels[rows].mean())) for rows in groups]


def _mean_over_groups(outcomes: Outcomes, groups: np.ndarray, values: np.ndarray) -> Estimate | None:
    """The mean, over the groups that have both classes, of the mean value of a group's clicked rows."""
    if not (is_mixed := mixed_groups(outcomes, groups)).any():
        return None
    clicks = np.maximum(np.bincount(groups, outcomes.labels), 1)
    shares = np.where(outcomes.labels & is_mixed[groups], 1 / clicks[groups], 0) / is_mixed.sum()
    value = shares @ values
    return outcomes.estimate(value, shares * (values - value))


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
