"""Explains a prediction: the items that moved it, and the scores inside DCIN's CIUs (the paper's Figure 3)."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import pyarrow as pa
import torch

from coclick.training.batches import narrow_batch
from coclick.training.encoding import FIRST_ITEM, UNKNOWN, take
from coclick.training.model import Model
from coclick.training.models.dcin import DCIN
from coclick.training.scorer import request_batch
from coclick.utils.arrow import Index

type Scores = list[tuple[str, float]]


@dataclass(frozen=True)
class Relevances:
    item: str
    probability: float
    around_clicks: list[tuple[str, Scores]]  # each click of the history, and the items around it
    candidates: Scores


@torch.no_grad()
def ciu_relevances(model: Model, page: pa.Table, items: pa.Table, slot: int) -> Relevances:
    """For the item in that slot of a one-row table of samples."""
    network = model.network
    assert isinstance(network, DCIN)
    catalog = model.catalog(items)
    batch = model.batch(model.pages(page, catalog), torch.tensor([0]), catalog)
    x = model.vectors(batch)
    explicit = network.explicit.scores(network.clicks(batch, x)[0, :, None], batch.context[0], x.items)[:, 0]
    implicit = network.implicit.scores(x.targets, batch.candidates, x.items)[0, slot]

    (row,) = page.to_pylist()
    around = zip(row["history"], row["context"], explicit.tolist(), strict=False)
    return Relevances(
        item=row["item_ids"][slot],
        probability=float(network(batch, x)[0, slot].sigmoid()),
        around_clicks=[(click, list(zip(context, scores, strict=False))) for click, context, scores in around],
        candidates=list(zip(row["candidates"], implicit.tolist(), strict=False)) if model.card.has_candidates else [],
    )


@dataclass(frozen=True)
class Influences:
    neighbors: dict[str, float]
    context: dict[str, float]
    candidates: dict[str, float]


def influences(model: Model, arrays: dict[str, np.ndarray], index: Index) -> list[Influences]:
    """For each item shown, what the vector of each other item adds to its logit, to first order."""
    with torch.no_grad():
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        batch, rows = narrow_batch(*request_batch(model, tensors), model.encoder.depth)
        x = model.vectors(batch)
    ids = index.values.take((rows - FIRST_ITEM).clamp(min=0).numpy()).to_pylist()
    # The weights of the clicks themselves are measured separately.
    is_reported = (rows > UNKNOWN).index_fill(0, batch.history.flatten(), False)
    roles = [numbers.unique().long() for numbers in (batch.neighbors, batch.context, batch.candidates)]
    roles = [numbers[is_reported[numbers]] for numbers in roles]

    per_item = []
    for slot in range(batch.targets.shape[1]):
        of_slot = itemgetter((slice(None), [slot]))
        one_target = {name: of_slot(getattr(batch, name)) for name in ("targets", "row_features", "positions")}
        one_target["inputs"] = replace(batch.inputs, row=batch.inputs.row.map(of_slot))
        inputs = x.inputs | {column: of_slot(x.inputs[column]) for column in batch.inputs.row.tokens}
        with torch.enable_grad():
            scale = torch.ones(len(rows), 1, requires_grad=True)
            vectors = replace(x, items=x.items * scale, targets=take(x.items, one_target["targets"]), inputs=inputs)
            logit = model.network(replace(batch, **one_target), vectors).sum()
            # Trees have no gradient.
            weights = torch.autograd.grad(logit + 0 * scale.sum(), scale)[0][:, 0].tolist()
        per_item.append(Influences(*({ids[item]: weights[item] for item in numbers.tolist()} for numbers in roles)))
    return per_item
