"""A batch is whole pages, over the distinct items that they reach: each is embedded once, however often it appears.

Shapes: U distinct items, P pages, T shown items a page; the rest as in encoding.py.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from coclick.training.data.dense_features import page_features, row_features
from coclick.training.encoding import PADDING, Catalog, Pages, take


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
    earlier_clicks: Tensor  # likewise
    # Items are numbered outward from the clicks, so those within h hops of one are the first reach[h].
    reach: list[int]
    neighbors: Tensor  # [reach[-1], K]
    page_features: Tensor  # [P, PAGE_FEATURES]
    row_features: Tensor  # [P, T, ROW_FEATURES]
    rows: Tensor  # [P, T] places in Pages.shown
    positions: Tensor  # [P, T]
    labels: Tensor  # [P, T]
    time_terms: Tensor  # [P]
    dropped_candidates: Tensor  # [P, C]


class Numbering:
    """Gives the catalog's rows consecutive numbers as they are added. A mark for each row is quicker than a sort."""

    def __init__(self, catalog: Catalog) -> None:
        self.numbers = catalog.bags.new_zeros(len(catalog.bags))
        self.waiting = torch.ones_like(self.numbers, dtype=torch.bool)
        self.waiting[PADDING] = False
        self.added = [self.numbers.new_zeros(1).long()]
        self.count = 1

    def add(self, *groups: Tensor) -> Tensor:
        """Number the rows that have no number yet, and give those rows."""
        marks = torch.zeros_like(self.waiting)
        for rows in groups:
            marks.index_fill_(0, rows.flatten().long(), True)
        new = marks.logical_and_(self.waiting).nonzero().squeeze(1)
        self.waiting.index_fill_(0, new, False)
        numbers = torch.arange(self.count, self.count + len(new), dtype=torch.int32, device=new.device)
        self.numbers.index_copy_(0, new, numbers)
        self.added.append(new)
        self.count += len(new)
        return new

    def __call__(self, rows: Tensor) -> Tensor:
        return take(self.numbers, rows).long()


def gather_batch(pages: Pages, chosen: Tensor, catalog: Catalog, with_co_clicks: bool) -> Batch:
    """A batch whose items are numbered as in the catalog, which suits a server: it has embedded them all."""
    sizes = take(pages.sizes, chosen)[:, None]
    slots = torch.arange(int(sizes.max()), device=sizes.device)
    is_shown = slots < sizes
    rows = (take(pages.starts, chosen)[:, None] + slots) * is_shown
    targets = take(pages.shown, rows) * is_shown
    history, ages = take(pages.history, chosen), take(pages.ages, chosen)
    return Batch(
        item_bags=catalog.bags,
        user_bags=take(pages.user_bags, chosen),
        terms=take(pages.terms, chosen),
        targets=targets,
        history=history,
        ages=ages,
        context=take(pages.context, chosen),
        candidates=take(pages.candidates, chosen),
        earlier_items=take(pages.earlier_items, chosen),
        earlier_clicks=take(pages.earlier_clicks, chosen),
        reach=[],
        neighbors=catalog.neighbors,
        page_features=page_features(take(pages.user_statistics, chosen), history, ages, catalog),
        row_features=row_features(targets, history, catalog, with_co_clicks),
        rows=rows,
        positions=take(pages.positions, rows),
        labels=take(pages.labels, rows),
        time_terms=take(pages.time_terms, chosen),
        dropped_candidates=take(pages.dropped_candidates, chosen),
    )


def narrow_batch(batch: Batch, catalog: Catalog, depth: int) -> tuple[Batch, Tensor]:
    """The batch over just the items that it reaches, and their rows in the catalog."""
    numbering, reached, reach, neighbors = Numbering(catalog), batch.history, [], [catalog.neighbors[:1]]
    for _ in range(depth):
        reached = take(catalog.neighbors, numbering.add(reached))
        reach.append(numbering.count)
        neighbors.append(reached)
    numbering.add(reached, batch.targets, batch.context, batch.candidates, batch.earlier_items)
    rows = torch.cat(numbering.added)
    narrowed = replace(
        batch,
        item_bags=take(catalog.bags, rows),
        targets=numbering(batch.targets),
        history=numbering(batch.history),
        context=numbering(batch.context),
        candidates=numbering(batch.candidates),
        earlier_items=numbering(batch.earlier_items),
        reach=reach,
        neighbors=take(numbering.numbers, torch.cat(neighbors)),
    )
    return narrowed, rows


def make_batches(pages: Pages, batch_rows: int, random: np.random.Generator | None = None) -> list[Tensor]:
    """Which pages go together: those of like size, to save padding, and a user's own, which share their clicks."""
    sizes = pages.sizes.cpu().numpy()
    users = pages.users.cpu().numpy()
    if random is not None:
        users = random.permutation(len(users))[users]
    order = np.flatnonzero(sizes)
    order = order[np.lexsort((users[order], np.ceil(2 * np.log2(sizes[order]))))]
    ends = np.cumsum(sizes[order])
    total = int(ends[-1]) if len(ends) else 0
    numbers = (ends - 1) * max(1, round(total / batch_rows)) // max(total, 1)
    batches = torch.from_numpy(order).to(pages.sizes.device).split(np.unique_counts(numbers).counts.tolist())
    return list(batches) if random is None else [batches[place] for place in random.permutation(len(batches))]


def downsample_negatives(pages: Pages, share: float, random: np.random.Generator) -> Pages:
    """Keep every clicked row and a share of the rest."""
    drawn = torch.from_numpy(random.random(len(pages.labels)) < share).to(pages.labels.device)
    kept = drawn | (pages.labels > 0)
    before = torch.cat([pages.starts.new_zeros(1), kept.cumsum(0)])
    starts = before[pages.starts]
    rows = {name: getattr(pages, name)[kept] for name in ("shown", "positions", "labels")}
    # One number for each pair of a page and an item.
    page_keys = torch.arange(len(starts), device=starts.device) << 32
    dropped = (page_keys.repeat_interleave(pages.sizes) + pages.shown)[~kept]
    return replace(
        pages,
        starts=starts,
        sizes=before[pages.starts + pages.sizes] - starts,
        dropped_candidates=torch.isin(page_keys[:, None] + pages.candidates, dropped),
        **rows,
    )
