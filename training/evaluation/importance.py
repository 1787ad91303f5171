"""Permutation importance: how much worse a model does on the holdout when one input's values are shuffled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.data.base_rates import sigmoid
from coclick.training.data.streaming import Stream
from coclick.training.encoding import FIRST_ITEM, Catalog, Encoder, Pages
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import Measured, Scores, difference, ranking_metric, reliable, summaries
from coclick.training.model import Model
from coclick.utils.progress import track

type Change = Callable[[Shuffler], tuple[Pages, Catalog]]


class Shuffler:
    """One permutation of a chunk's pages, one of its rows, and one of the items that it shows or has as clicks."""

    def __init__(self, pages: Pages, catalog: Catalog, encoder: Encoder, random: np.random.Generator) -> None:
        self.pages, self.catalog, self.inputs = pages, catalog, encoder.inputs
        used = torch.cat([pages.shown, pages.history.flatten()]).unique().cpu().numpy()
        items, used = np.arange(len(catalog.bags)), used[used >= FIRST_ITEM]
        items[used] = random.permutation(used)
        orders = random.permutation(len(pages.sizes)), random.permutation(len(pages.shown)), items
        self.page_order, self.row_order, self.item_order = (
            torch.from_numpy(each).to(pages.sizes.device) for each in orders
        )

    def of_pages(self, names: Sequence[str], slots: Any = slice(None)) -> tuple[Pages, Catalog]:
        changed: dict[str, Any] = {name: _shuffled(getattr(self.pages, name), self.page_order, slots) for name in names}
        return replace(self.pages, **changed), self.catalog

    def of_items(self, names: Sequence[str], slots: Any = slice(None)) -> tuple[Pages, Catalog]:
        changed: dict[str, Any] = {
            name: _shuffled(getattr(self.catalog, name), self.item_order, slots) for name in names
        }
        return self.pages, replace(self.catalog, **changed)

    def declared(self, column: str) -> tuple[Pages, Catalog]:
        def changed(encoded: Encoded, owners: list[str], order: Tensor) -> Encoded:
            slots = [slot for slot, owner in enumerate(owners) if owner == column]
            tokens = {name: rows[order] if name == column else rows for name, rows in encoded.tokens.items()}
            return Encoded(_shuffled(encoded.dense, order, slots), tokens)

        page = changed(self.pages.page_inputs, self.inputs.page_owners, self.page_order)
        row = changed(self.pages.row_inputs, self.inputs.row.owners, self.row_order)
        content = changed(self.catalog.content, self.inputs.content.owners, self.item_order)
        return replace(self.pages, page_inputs=page, row_inputs=row), replace(self.catalog, content=content)


def importance(holdout: Holdout, model: Model) -> dict[str, Any]:
    """For each input, the most important first: the rise in log loss, and the fall in each AUC."""
    folder, random = holdout.folder, np.random.default_rng(0)
    chunks = Stream(folder, model)(folder.chunks(folder.manifest.split.holdout))
    shufflers = [Shuffler(pages, catalog, model.encoder, random) for pages, catalog in chunks]
    other_terms = model.position_terms(holdout.outcomes.positions) + holdout.test.time_terms

    def measure(change: Change) -> Measured:
        logits = np.concatenate([model.logits_at_top(*change(each)).double().cpu().numpy() for each in shufflers])
        predicted = sigmoid(logits + other_terms)
        return reliable(holdout.outcomes, holdout.measure(Scores(sigmoid(logits), predicted, predicted)))

    intact, rows = measure(lambda each: (each.pages, each.catalog)), []
    for name, entity, change in track(list(_inputs(model.encoder)), "Shuffling each input"):
        shuffled = measure(change)
        losses = difference(intact, shuffled) | {"log_loss": difference(shuffled, intact)["log_loss"]}
        del losses["calibration"]
        rows.append({"name": name, "entity": entity, **summaries(losses)})
    rows.sort(key=lambda row: -row["log_loss"]["value"] if row["log_loss"] else 0)  # type: ignore[index,operator]
    return {**holdout.describe(), "ranking_metric": ranking_metric(intact), "intact": summaries(intact), "inputs": rows}


def _inputs(encoder: Encoder) -> Iterator[tuple[str, str, Change]]:
    of_pages, of_items = Shuffler.of_pages, Shuffler.of_items
    for feature in encoder.card.inputs:
        yield feature.name, feature.entity, partial(Shuffler.declared, column=feature.column)
    for entity, bags in {
        "item": partial(of_items, names=["bags"]),
        "user": partial(of_pages, names=["user_bags"]),
    }.items():
        for slot, field in enumerate(encoder.vocabulary.fields_of(entity)):
            yield field.partition("/")[2] or f"{entity}_id", entity, partial(bags, slots=slot)
    yield "item CTR and counts", "item", partial(of_items, names=["statistics"])
    yield "user CTR and counts", "user", partial(of_pages, names=["user_statistics"])
    yield "history", "user", partial(of_pages, names=["history", "ages", "context"])
    if encoder.vocabulary.sizes["term"]:
        yield "query", "request", partial(of_pages, names=["terms"])
    if encoder.depth:
        yield "neighbors", "item", partial(of_items, names=["neighbors", "graph_vectors"])
    for name, entity in {"context": "user", "candidates": "request"}.items():
        if name in encoder.reads:
            yield name, entity, partial(of_pages, names=[name])


def _shuffled(values: Tensor, order: Tensor, slots: Any) -> Tensor:
    changed = values.clone()
    changed[:, slots] = values[order][:, slots]
    return changed
