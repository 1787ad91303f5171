"""How the click rate varies with the day, the hour and the position, regardless of user and item.

Training adds the day's and the hour's terms to its logits, so that a sale or a quiet night is not attributed to the
items. The gate adds the hour's and the position's terms to every contender.
"""

from collections.abc import Iterable
from datetime import date

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from coclick.utils.arrow import as_array, list_lengths, to_floats

COLUMNS = ["event_time", "positions", "labels"]
# Positions past this share its term.
LAST_POSITION = 200
# The terms are shrunk toward zero, by normal priors with these standard deviations.
PRIORS = {"day": 0.3, "hour": 0.15, "position": 1.0}
FITTING_ROUNDS = 50
MIN_RATE = 1e-6


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(rate: np.ndarray) -> np.ndarray:
    rate = np.clip(rate, MIN_RATE, 1 - MIN_RATE)
    return np.log(rate / (1 - rate))


def logistic_regression(inputs: np.ndarray, offsets: np.ndarray, labels: np.ndarray, start: np.ndarray) -> np.ndarray:
    """By Newton's method. A weak prior at `start` fixes any weights that the labels leave undetermined."""
    weights = start
    for _ in range(30):
        rate = sigmoid(weights @ inputs + offsets)
        curvature = (inputs * rate * (1 - rate)) @ inputs.T + np.eye(len(start))
        step = np.linalg.solve(curvature, inputs @ (labels - rate) - (weights - start))
        weights = weights + step / max(1, np.abs(step @ inputs).mean())
        if np.abs(step).max() < 1e-6:
            break
    return weights


class BaseRates(BaseModel):
    """Log-odds. The last day's term is zero, and so is the hours' mean."""

    days: dict[date, float] = {}
    hours: list[float] = [0.0] * 24  # in UTC
    positions: list[float] = [0.0]  # these include the intercept

    @classmethod
    def fit(cls, samples: Iterable[tuple[date, pa.Table]]) -> BaseRates:
        cells: dict[date, np.ndarray] = {}
        for day, pages in samples:
            positions = as_array(pages["positions"])
            cell = np.repeat(_hours(pages), list_lengths(positions)) * (LAST_POSITION + 1)
            cell += np.minimum(positions.flatten().to_numpy(), LAST_POSITION)
            labels = to_floats(as_array(pages["labels"]).flatten())
            counts = [np.bincount(cell, weights, 24 * (LAST_POSITION + 1)) for weights in (None, labels)]
            cells[day] = cells.get(day, 0) + np.reshape(counts, (2, 24, -1))
        days = sorted(cells)
        shown, clicked = np.stack([cells[day] for day in days], axis=1)
        is_shown = shown > 0
        groups = dict(zip(PRIORS, np.nonzero(is_shown), strict=True))
        shown, clicked = shown[is_shown], clicked[is_shown]

        sizes = len(days), 24, groups["position"].max(initial=0) + 1
        terms = dict(zip(PRIORS, map(np.zeros, sizes), strict=True))
        level = float(logit(np.array((clicked.sum() + 0.5) / (shown.sum() + 1))))
        for _ in range(FITTING_ROUNDS):
            # A bounded Newton step for each kind of term in turn.
            for kind, group in groups.items():
                rate = sigmoid(level + np.sum([terms[name][members] for name, members in groups.items()], axis=0))
                size, precision = len(terms[kind]), PRIORS[kind] ** -2
                slope = np.bincount(group, clicked - shown * rate, size) - precision * terms[kind]
                terms[kind] += np.clip(slope / (np.bincount(group, shown * rate * (1 - rate), size) + precision), -1, 1)
                level += (mean := terms[kind].mean())
                terms[kind] -= mean

        last_day, mean_hour = terms["day"][-1], np.average(terms["hour"][groups["hour"]], weights=shown)
        return cls(
            days=dict(zip(days, (terms["day"] - last_day).tolist(), strict=True)),
            hours=(terms["hour"] - mean_hour).tolist(),
            positions=(terms["position"] + level + last_day + mean_hour).tolist(),
        )

    def time_terms(self, day: date, pages: pa.Table) -> np.ndarray:
        """One for each page of a day. A day after the fitted ones gets the last day's term."""
        return np.array(self.hours)[_hours(pages)] + self.days.get(day, 0)

    def position_terms(self, positions: np.ndarray) -> np.ndarray:
        return np.array(self.positions)[np.minimum(positions, len(self.positions) - 1)]


def _hours(pages: pa.Table) -> np.ndarray:
    return as_array(pages["event_time"]).cast(pa.int64()).to_numpy() // 3_600_000_000 % 24
