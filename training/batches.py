"""A batch holds complete pages and the distinct items that they refer to, so each item is embedded only once.

Shapes: U distinct items, P pages, T shown items a page; the rest as in encoding.py.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.data.dense_features import page_features, row_features
from coclick.training.encoding import PADDING, Catalog, Encoder, Pages, take
from coclick.training.inputs.likeness import with_content
from coclick.training.inputs.tensors import Inputs

ITEM_TENSORS = ("history", "context", "candidates", "earlier_items")
PAGE_TENSORS = (*ITEM_TENSORS, "user_bags", "terms", "ages", "earlier_clicks", "time_terms", "dropped_candidates")
ROW_TENSORS = ("positions", "labels", "outcome_labels")


@dataclass(frozen=True)
class Batch:
    """Items are numbered within the batch, and 0 is padding."""

    item_bags: Tensor  # [U, F]
    user_bags: Tensor  # [P, G]
    terms: Tensor  # [P, Q]
    targets: Tensor  # [P, T]
    history: Tensor  # [P, S]
    ages: Tensor  # [P, S]
    context: Tensor  # [P, S, X]
    candidates: Tensor  # [P, C]
    earlier_items: Tensor  # [P, earlier pages, their items]
    earlier_clicks: Tensor  # same shape
    # Items are numbered outward from the clicks, so those within h hops of a click are the first reach[h].
    reach: list[int]
    neighbors: Tensor  # [reach[-1], K]
    page_features: Tensor  # [P, PAGE_FEATURES]
    row_features: Tensor  # [P, T, ROW_FEATURES]
    rows: Tensor  # [P, T] indices into Pages.shown
    positions: Tensor  # [P, T]
    labels: Tensor  # [P, T]
    outcome_labels: Tensor  # [P, T, O]
    time_terms: Tensor  # [P]
    dropped_candidates: Tensor  # [P, C]
    inputs: Inputs  # the declared features, by column
    # What the inputs add to the MLP's first layer, [P, hidden] and [P, T, hidden]. CtrNetwork sets them.
    page_terms: Tensor | None = None
    row_terms: Tensor | None = None


class Numbering:
    """Numbers catalog rows consecutively as they are added. A mask over all the rows is faster than sorting."""

    def __init__(self, catalog: Catalog) -> None:
        self.numbers = catalog.bags.new_zeros(len(catalog.bags))
        self.unnumbered = torch.ones_like(self.numbers, dtype=torch.bool)
        self.unnumbered[PADDING] = False
        self.added = [self.numbers.new_zeros(1).long()]
        self.count = 1

    def add(self, *groups: Tensor) -> Tensor:
        """Number the rows that have no number yet, and return them."""
        marks = torch.zeros_like(self.unnumbered)
        for rows in groups:
            marks.index_fill_(0, rows.flatten().long(), True)
        new = marks.logical_and_(self.unnumbered).nonzero().squeeze(1)
        self.unnumbered.index_fill_(0, new, False)
        numbers = torch.arange(self.count, self.count + len(new), dtype=torch.int32, device=new.device)
        self.numbers.index_copy_(0, new, numbers)
        self.added.append(new)
        self.count += len(new)
        return new

    def __call__(self, rows: Tensor) -> Tensor:
        return take(self.numbers, rows).long()


def gather_batch(
    pages: Pages, page_rows: Tensor, catalog: Catalog, encoder: Encoder, width: int | None = None
) -> Batch:
    """These pages, with `width` slots each, or as many as the longest needs."""
    sizes = take(pages.sizes, page_rows)[:, None]
    slots = torch.arange(width or int(sizes.max()), device=sizes.device)
    is_shown = slots < sizes
    rows = (take(pages.starts, page_rows)[:, None] + slots) * is_shown
    tensors = {name: take(getattr(pages, name), page_rows) for name in (*PAGE_TENSORS, "user_statistics")}
    tensors |= {name: take(getattr(pages, name), rows) for name in ROW_TENSORS}
    tensors |= {"rows": rows, "targets": take(pages.shown, rows) * is_shown}
    page_inputs, row_inputs = (
        pages.page_inputs.map(partial(take, rows=page_rows)),
        pages.row_inputs.map(partial(take, rows=rows)),
    )
    return assemble_batch(tensors, page_inputs, row_inputs, catalog, encoder)


def assemble_batch(
    tensors: dict[str, Any], page_inputs: Encoded, row_inputs: Encoded, catalog: Catalog, encoder: Encoder
) -> Batch:
    """A batch that keeps the catalog's item numbers. A server uses it as is, having embedded every item."""
    targets, history, user_statistics = tensors["targets"], tensors["history"], tensors.pop("user_statistics")
    if encoder.inputs.content.owners or catalog.content.tokens:
        shown, clicked = (catalog.content.map(partial(take, rows=items)) for items in (targets, history))
        row_inputs = with_content(encoder.inputs, row_inputs, shown, clicked)
    with_co_clicks = encoder.depth > 0 and encoder.card.training.network.co_clicks
    return Batch(
        **tensors,
        item_bags=catalog.bags,
        reach=[],
        neighbors=catalog.neighbors,
        page_features=page_features(user_statistics, history, tensors["ages"], catalog),
        row_features=row_features(targets, history, catalog, with_co_clicks),
        inputs=Inputs(encoder.inputs, page_inputs, row_inputs, catalog.content),
    )


def narrow_batch(batch: Batch, catalog: Catalog, depth: int) -> tuple[Batch, Tensor]:
    """Renumber the batch over only the items that it reaches. Also returns those items' catalog rows."""
    numbering, reached, reach, neighbors = Numbering(catalog), batch.history, [], [catalog.neighbors[:1]]
    for _ in range(depth):
        reached = take(catalog.neighbors, numbering.add(reached))
        reach.append(numbering.count)
        neighbors.append(reached)
    numbering.add(reached, batch.targets, batch.context, batch.candidates, batch.earlier_items)
    rows = torch.cat(numbering.added)
    renumbered: dict[str, Any] = {name: numbering(getattr(batch, name)) for name in ("targets", *ITEM_TENSORS)}
    renumbered["inputs"] = replace(batch.inputs, content=catalog.content.map(partial(take, rows=rows)))
    graph = take(numbering.numbers, torch.cat(neighbors))
    return replace(batch, **renumbered, item_bags=take(catalog.bags, rows), reach=reach, neighbors=graph), rows


def make_batches(pages: Pages, batch_rows: int, random: np.random.Generator | None = None) -> list[Tensor]:
    """Group pages by similar size, to save padding, and then by user, since a user's pages share their clicks."""
    sizes = pages.sizes.cpu().numpy()
    users = pages.users.cpu().numpy()
    if random is not None:
        users = random.permutation(len(users))[users]
    order = np.flatnonzero(sizes)
    order = order[np.lexsort((users[order], np.ceil(2 * np.log2(sizes[order]))))]
    ends = np.cumsum(sizes[order])
    total = int(ends[-1]) if len(ends) else 0
    batch_numbers = (ends - 1) * max(1, round(total / batch_rows)) // max(total, 1)
    batches = torch.from_numpy(order).to(pages.sizes.device).split(np.unique_counts(batch_numbers).counts.tolist())
    return list(batches) if random is None else [batches[index] for index in random.permutation(len(batches))]


def is_positive(rows: Pages | Batch) -> Tensor:
    """Whether each row has a click or an outcome."""
    return (rows.labels > 0) | (rows.outcome_labels > 0).any(-1)


def downsample_negatives(pages: Pages, share: float, random: np.random.Generator) -> Pages:
    """Keep every positive row and a share of the rest."""
    drawn = torch.from_numpy(random.random(len(pages.labels)) < share).to(pages.labels.device)
    kept = drawn | is_positive(pages)
    kept_before = torch.cat([pages.starts.new_zeros(1), kept.cumsum(0)])
    starts = kept_before[pages.starts]
    rows = {name: getattr(pages, name)[kept] for name in ("shown", "positions", "labels", "outcome_labels")}
    # A unique key for each (page, item) pair.
    page_keys = torch.arange(len(starts), device=starts.device) << 32
    dropped = (page_keys.repeat_interleave(pages.sizes) + pages.shown)[~kept]
    return replace(
        pages,
        starts=starts,
        sizes=kept_before[pages.starts + pages.sizes] - starts,
        dropped_candidates=torch.isin(page_keys[:, None] + pages.candidates, dropped),
        row_inputs=pages.row_inputs.map(lambda values: values[kept]),
        **rows,
    )
