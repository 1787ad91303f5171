"""Fitting LightGBM on the inputs that the networks get. It always starts from scratch."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor

from coclick.settings.learning import Training
from coclick.training.batches import make_batches
from coclick.training.data.base_rates import LAST_POSITION, logit
from coclick.training.data.samples import SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.encoding import Catalog, Pages, take
from coclick.training.model import SCORING_ROWS, Model
from coclick.training.models.lightgbm import MAX_DEPTH, Forest, columns
from coclick.utils import resources
from coclick.utils.progress import progress_bar

# The trees are fitted in memory, on about this many of the newest rows. Earlier ones still count in the click rates.
MAX_ROWS = 1_000_000
# The newest share of the rows chooses the number of trees, and then all are fitted.
VALIDATION_SHARE, PATIENCE = 0.15, 30
# A value's click rate is smoothed with this many average impressions.
SMOOTHING = 20


class ClickRates:
    """Each value's smoothed clicks above the day's average, per impression. A day's rows see only earlier days'."""

    def __init__(self, model: Model) -> None:
        vocabulary, self.table = model.vocabulary, model.embeddings.vectors.zero_()
        self.excess, self.impressions = torch.zeros(2, len(self.table))
        # An item's or user's vector sums its fields', so each gets its own column. Tokens share the last.
        self.column = torch.full((len(self.table),), self.table.shape[1] - 1)
        for entity in ("item", "user"):
            for slot, field in enumerate(vocabulary.fields_of(entity)):
                first = vocabulary.unknown[field]
                self.column[first : first + 1 + vocabulary.sizes[field]] = slot % max(self.table.shape[1] - 1, 1)

    def add(self, pages: Pages, catalog: Catalog) -> None:
        page, excess = torch.repeat_interleave(pages.sizes), pages.labels - pages.labels.mean()
        of_pages = [pages.user_bags, pages.terms, *pages.page_inputs.tokens.values()]
        of_items = [catalog.bags, *catalog.content.tokens.values()]
        bags = [*(take(each, page) for each in of_pages), *(take(each, pages.shown) for each in of_items)]
        for rows in (*bags, *pages.row_inputs.tokens.values()):
            self.excess.index_add_(0, rows.flatten(), excess.repeat_interleave(rows.shape[1]))
            self.impressions.index_add_(0, rows.flatten(), torch.ones(rows.numel()))

    def publish(self) -> None:
        self.table.scatter_(1, self.column[:, None], (self.excess / (self.impressions + SMOOTHING))[:, None])[0] = 0


@torch.no_grad()
def boost(folder: SampleFolder, model: Model, deadline: float) -> dict[str, Any]:
    """Fit the model's trees, and return what its card records."""
    settings = model.card.training
    torch.manual_seed(settings.seed)
    rows, labels, time_terms = (torch.cat(parts).numpy() for parts in zip(*_rows(folder, model, deadline), strict=True))
    if not settings.network.position:
        rows[:, 0] = 0
    losses = _fit(model.network.heads[0], rows, labels[:, 0], time_terms, settings, deadline)
    for head, (forest, outcome) in enumerate(zip(model.network.heads[1:], model.card.outcomes, strict=True), 1):
        known = ~np.isnan(labels[:, head])
        if np.unique(labels[known, head]).size == 2:
            _fit(forest, rows[known], labels[known, head], np.zeros(known.sum()), settings, deadline)
        else:
            forest.value += float(logit(np.array(folder.manifest.outcome_splits[outcome.name].rate)))
    return {"validation_losses": losses, "kept_epoch": 1, "rows": len(rows)}


def _rows(folder: SampleFolder, model: Model, deadline: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each chunk, in order of time: its rows' columns, every head's labels, and the terms of the day and hour."""
    chunks, rates, stream = folder.chunks(folder.manifest.split.learned), ClickRates(model), Stream(folder, model)
    labelled = {name: split.learned for name, split in folder.manifest.outcome_splits.items()}
    field_needs = list(map(torch.from_numpy, model.encoder.inputs.field_needs()))
    later_rows = sum(chunk.rows for chunk in chunks)
    with progress_bar("Reading samples for lightgbm", len(chunks)) as advance:
        for day in (list(day) for _, day in groupby(chunks, key=lambda chunk: chunk.day)):
            for chunk, (pages, catalog) in zip(day, stream(day, labelled), strict=True):
                _require_time(deadline)
                if (later_rows := later_rows - chunk.rows) < MAX_ROWS and len(pages.labels):
                    labels = torch.cat([pages.labels[:, None], pages.outcome_labels], 1)
                    yield (
                        _columns(model, pages, catalog, field_needs),
                        labels,
                        pages.time_terms.repeat_interleave(pages.sizes),
                    )
                rates.add(pages, catalog)
                advance(1)
            rates.publish()


def _columns(model: Model, pages: Pages, catalog: Catalog, field_needs: list[Tensor]) -> Tensor:
    slots, values = [], []
    for page_rows in make_batches(pages, SCORING_ROWS):
        batch = model.batch(pages, page_rows, catalog)
        batch, shown = replace(batch, inputs=batch.inputs.drop_fields(field_needs)), batch.targets != 0
        slots.append(batch.rows[shown])
        values.append(columns(batch, model.vectors(batch))[shown])
    ordered = torch.cat(values)[torch.cat(slots).argsort()]
    ordered[:, 0] = pages.positions.clamp(max=LAST_POSITION)
    return ordered


def _fit(
    forest: Forest, rows: np.ndarray, labels: np.ndarray, offsets: np.ndarray, settings: Training, deadline: float
) -> list[float]:
    """Returns the validation loss of the first tree, and of the best number."""
    level = float(logit(np.array(labels.mean())) - offsets.mean())
    parameters = {
        "objective": "binary",
        "learning_rate": settings.trees.shrinkage,
        "num_leaves": settings.trees.leaves,
        "min_data_in_leaf": settings.trees.min_rows,
        "max_depth": MAX_DEPTH,
        "feature_fraction": 0.7,
        "lambda_l2": 10,
        "max_bin": 63,
        "use_missing": False,
        "feature_pre_filter": False,
        # The position gets trees of its own, so that it is a term beside the score, as in the networks.
        "interaction_constraints": [[0], list(range(1, rows.shape[1]))],
        "seed": settings.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": min(torch.get_num_threads(), resources.cores()),
        "verbose": -1,
    }
    everything = lightgbm.Dataset(rows, labels.copy(), init_score=offsets + level, params=parameters).construct()
    earlier, newest = (
        everything.subset(part.tolist())
        for part in np.split(np.arange(len(rows)), [int(len(rows) * (1 - VALIDATION_SHARE))])
    )
    history: dict[str, Any] = {}
    in_time: list[Any] = [lambda _: _require_time(deadline)]
    callbacks = [*in_time, lightgbm.early_stopping(PATIENCE, verbose=False), lightgbm.record_evaluation(history)]
    rounds = lightgbm.train(parameters, earlier, settings.trees.rounds, [newest], callbacks=callbacks).best_iteration
    load_trees(forest, lightgbm.train(parameters, everything, max(rounds, 1), callbacks=in_time), level)
    losses = history["valid_0"]["binary_logloss"]
    return [losses[0], min(losses)]


def load_trees(forest: Forest, booster: lightgbm.Booster, level: float) -> None:
    """Copy the trees that do not read the position. The others become one term for each position."""
    nodes: list[tuple[int, float, int, int, float]] = []

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((0, 0, len(nodes), len(nodes), node["leaf_value"]))
        else:
            nodes.append(
                (node["split_feature"], node["threshold"], add(node["left_child"]), add(node["right_child"]), 0)
            )
        return len(nodes) - 1

    at_positions = np.zeros((LAST_POSITION + 1, booster.num_feature()))
    at_positions[:, 0] = range(LAST_POSITION + 1)
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    roots = [add({"leaf_value": level}), *(add(tree) for tree in trees if tree.get("split_feature") != 0)]
    column, threshold, left, right, value = zip(*nodes, strict=True)
    forest.roots, forest.column = torch.tensor(roots), torch.tensor(column)
    forest.threshold, forest.value = (
        torch.tensor(each, dtype=torch.float64).float() for each in (np.floor(threshold), value)
    )
    forest.branches = torch.tensor([left, right]).T.flatten()
    logits = torch.from_numpy(np.asarray(booster.predict(at_positions, raw_score=True)) + level)
    forest.position_bias = (logits - forest(torch.from_numpy(at_positions).float())).float()


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError
