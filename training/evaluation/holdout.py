"""The held-out pages, scored so that no contender benefits from information that a server lacks."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.graph.subgraph import read_item_rows
from coclick.training.data.base_rates import logistic_regression, logit, sigmoid
from coclick.training.data.samples import Period, SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.encoding import COUNT_COLUMNS, overall_ctr
from coclick.training.evaluation.metrics import Measured, Outcomes, Scores, measure, reliable
from coclick.training.model import Model
from coclick.utils.arrow import Index, as_array, factorize, list_lengths, to_floats

HISTORY_LENGTHS = {"0": (0, 0), "1-4": (1, 4), "5-9": (5, 9), "10-19": (10, 19), "20+": (20, np.inf)}
PAGE_COLUMNS = ["user_id", "item_ids", "positions", "labels", "history_times", "user_impressions"]


@dataclass(frozen=True)
class Impressions:
    """The items shown in a period, in order. Each array has one value per impression."""

    outcomes: Outcomes
    time_terms: np.ndarray
    position_terms: np.ndarray
    item_ctr: np.ndarray  # NaN on the first day, which has no statistics
    slices: dict[str, np.ndarray]


class Holdout:
    def __init__(self, folder: SampleFolder) -> None:
        self.folder, split = folder, folder.manifest.split
        self.periods = split.validation, split.holdout
        self.validation, self.test = (read_impressions(folder, period) for period in self.periods)
        self.outcomes, self.slices = self.test.outcomes, self.test.slices

    def constant(self) -> Scores:
        """The same score for every item."""
        validation, test = (np.zeros(len(rows.item_ctr)) for rows in (self.validation, self.test))
        return self._scores(validation, test, at_logged_positions=self.test.position_terms)

    def item_ctr(self) -> Scores:
        base_rate = self.validation.outcomes.labels.mean()
        validation, test = (logit(np.nan_to_num(rows.item_ctr, nan=base_rate)) for rows in (self.validation, self.test))
        return self._scores(validation, test, at_logged_positions=test)

    def scores(self, model: Model) -> Scores:
        stream = Stream(self.folder, model)
        validation, test = (
            np.concatenate([model.logits_at_top(*chunk).double().cpu().numpy() for chunk in stream(chunks)])
            for chunks in map(self.folder.chunks, self.periods)
        )
        return self._scores(validation, test, at_logged_positions=test + model.position_terms(self.outcomes.positions))

    def measure(self, scores: Scores, part: str = "all") -> Measured:
        """A slice has only the figures that it is large enough for."""
        measured = measure(outcomes := self.outcomes.where(self.slices[part]), scores.where(self.slices[part]))
        return measured if part == "all" else reliable(outcomes, measured)

    def describe(self) -> dict[str, Any]:
        labels, period = self.outcomes.labels, self.folder.manifest.split.holdout.model_dump(mode="json")
        pages = int(self.outcomes.pages.max(initial=-1)) + 1
        return {**period, "pages": pages, "rows": len(labels), "clicks": int(labels.sum())}

    def _scores(self, validation: np.ndarray, test: np.ndarray, at_logged_positions: np.ndarray) -> Scores:
        """From the logits that a server would give, for the validation and the held-out pages."""
        if not (np.isfinite(validation).all() and np.isfinite(test).all()):
            return Scores(*np.full((3, len(test)), np.nan))
        centre, fit = validation.mean(), self.validation
        terms = fit_terms(validation - centre, fit.position_terms, fit.time_terms, fit.outcomes.labels)
        adjusted = terms @ [test - centre, self.test.position_terms, np.ones(len(test))] + self.test.time_terms
        return Scores(sigmoid(test), sigmoid(adjusted), sigmoid(at_logged_positions + self.test.time_terms))


def fit_terms(logits: np.ndarray, position_terms: np.ndarray, time_terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights of a contender's logits, of the position terms and of a constant, by logistic regression.

    The first is limited to [0, 1]. An overconfident contender is scaled down, as item CTR is when it only reflects
    position. None is scaled up, since it may have been trained on these pages.
    """
    inputs, start = np.stack([logits, position_terms, np.ones(len(logits))]), np.array([0.0, 1, 0])
    weights = logistic_regression(inputs, time_terms, labels, start)
    if 0 <= weights[0] <= 1:
        return weights
    bound = float(weights[0] > 1)
    return np.append(bound, logistic_regression(inputs[1:], time_terms + bound * logits, labels, start[1:]))


def read_impressions(folder: SampleFolder, period: Period) -> Impressions:
    rates, users, page_parts, row_parts = folder.manifest.base_rates, [], [], []
    for day, chunks in groupby(folder.chunks(period), key=lambda chunk: chunk.day):
        pages = pa.concat_tables(chunk.read(PAGE_COLUMNS) for chunk in chunks)
        shown = as_array(pages["item_ids"])
        ids = shown.flatten().unique().cast(pa.string())
        items = pa.concat_tables(
            read_item_rows(folder.item_paths(day), ids, ["item_id", "item_impressions", "item_ctr"])
        )
        item_rows = Index(as_array(items["item_id"])).find(shown.flatten())
        # An item with no row has index -1, so it gets the appended values: no impressions, and the overall CTR.
        impressions = np.append(to_floats(items["item_impressions"]), 0)
        ctr = np.append(to_floats(items["item_ctr"]), overall_ctr(folder.item_batches(day, COUNT_COLUMNS)))
        users.append(as_array(pages["user_id"]))
        page_parts.append(
            [
                list_lengths(shown),
                np.full(len(pages), day.day.toordinal()),
                rates.time_terms(day.day, pages),
                list_lengths(as_array(pages["history_times"])),
                to_floats(pages["user_impressions"]),
            ]
        )
        logged = (to_floats(as_array(pages[name]).flatten()) for name in ("labels", "positions"))
        row_parts.append([*logged, ctr[item_rows], impressions[item_rows]])

    sizes, *by_page = np.concatenate(page_parts, axis=1)
    page = np.repeat(np.arange(len(sizes)), sizes.astype(int))
    days, time_terms, clicks, user_impressions = (values[page] for values in by_page)
    labels, positions, ctr, item_impressions = np.concatenate(row_parts, axis=1)
    outcomes = Outcomes(labels > 0, page, factorize(pa.concat_arrays(users))[page], positions.astype(int), days)
    slices = {
        "all": np.ones(len(page), bool),
        **{f"history {name}": (low <= clicks) & (clicks <= high) for name, (low, high) in HISTORY_LENGTHS.items()},
        "new users": ~(user_impressions > 0),
        "new items": item_impressions == 0,
    }
    return Impressions(outcomes, time_terms, rates.position_terms(outcomes.positions), ctr, slices)
