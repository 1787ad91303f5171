"""A batch holds complete pages and the distinct items that they refer to, so each item is embedded only once.

Shapes: U distinct items, P pages, T shown items a page; the rest as in encoding.py.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coclick.training.data.dense_features import page_features, row_features
from coclick.training.encoding import PADDING, Catalog, Pages, take
from coclick.training.inputs.encoder import InputEncoder
from coclick.training.inputs.tensors import Inputs

ITEM_TENSORS = ("history", "context", "candidates", "earlier_items")
PAGE_TENSORS = (*ITEM_TENSORS, "user_bags", "terms", "ages", "earlier_clicks", "time_terms", "dropped_candidates")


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
    is_padded: bool = False  # to a fixed shape, which a network must then not make depend on the values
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
    pages: Pages, page_rows: Tensor, catalog: Catalog, encoder: InputEncoder, with_co_clicks: bool
) -> Batch:
    """A batch that keeps the catalog's item numbers. A server uses it as is, having embedded every item."""
    sizes = take(pages.sizes, page_rows)[:, None]
    slots = torch.arange(int(sizes.max()), device=sizes.device)
    is_shown = slots < sizes
    rows = (take(pages.starts, page_rows)[:, None] + slots) * is_shown
    targets = take(pages.shown, rows) * is_shown
    by_page: dict[str, Any] = {name: take(getattr(pages, name), page_rows) for name in PAGE_TENSORS}
    history = by_page["history"]
    row_inputs = pages.row_inputs.map(partial(take, rows=rows))
    if encoder.content.owners or catalog.content.tokens:
        shown, clicked = (catalog.content.map(partial(take, rows=items)) for items in (targets, history))
        row_inputs = encoder.with_content(row_inputs, shown, clicked)
    return Batch(
        **by_page,
        item_bags=catalog.bags,
        targets=targets,
        reach=[],
        neighbors=catalog.neighbors,
        page_features=page_features(take(pages.user_statistics, page_rows), history, by_page["ages"], catalog),
        row_features=row_features(targets, history, catalog, with_co_clicks),
        rows=rows,
        positions=take(pages.positions, rows),
        labels=take(pages.labels, rows),
        outcome_labels=take(pages.outcome_labels, rows),
        inputs=Inputs(encoder, pages.page_inputs.map(partial(take, rows=page_rows)), row_inputs, catalog.content),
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
