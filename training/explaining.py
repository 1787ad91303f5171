"""The relevance scores inside DCIN's two CIUs for one prediction, as in the paper's Figure 3."""

from dataclasses import dataclass

import pyarrow as pa
import torch

from coclick.training.model import Model
from coclick.training.models.dcin import DCIN

Scores = list[tuple[str, float]]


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
