"""A batch holds complete pages and the distinct items that they refer to, so each item is embedded only once.

Shapes: U distinct items, P pages, T shown items a page; the rest as in encoding.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.data.dense_features import page_features, row_features
from coclick.training.encoding import Catalog, Encoder, Pages, take
from coclick.training.inputs.likeness import with_content
from coclick.training.inputs.tensors import Inputs
from coclick.training.nn.numbering import FixedNumbering, Numbering
from coclick.training.nn.static import is_static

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
    row_features: Tensor  # [P, T, ROW_FEATURES or more]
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
    return Batch(
        **tensors,
        item_bags=catalog.bags,
        reach=[],
        neighbors=catalog.neighbors,
        page_features=page_features(user_statistics, history, tensors["ages"], catalog),
        row_features=row_features(tensors, catalog, encoder),
        inputs=Inputs(encoder.inputs, page_inputs, row_inputs, catalog.content),
    )


def narrow_batch(batch: Batch, catalog: Catalog, depth: int, capacities: Sequence[int] = ()) -> tuple[Batch, Tensor]:
    """Renumber the batch over only the items that it reaches. Also returns those items' catalog rows.

    In static mode, `capacities` are at least what hop_sizes() gives.
    """
    size, device = len(catalog.bags), catalog.bags.device
    numbering = FixedNumbering(size, device, capacities) if is_static() else Numbering(size, device)
    reach, neighbors = _add_hops(numbering, batch.history, catalog, depth)
    numbering.add(batch.targets, batch.context, batch.candidates, batch.earlier_items)
    rows = torch.cat(numbering.added)
    renumbered: dict[str, Any] = {name: numbering(getattr(batch, name)) for name in ("targets", *ITEM_TENSORS)}
    renumbered["inputs"] = replace(batch.inputs, content=catalog.content.map(partial(take, rows=rows)))
    graph = take(numbering.numbers, torch.cat(neighbors))
    return replace(batch, **renumbered, item_bags=take(catalog.bags, rows), reach=reach, neighbors=graph), rows


def hop_sizes(history: Tensor, catalog: Catalog, depth: int) -> list[int]:
    """How many distinct items the clicks are, and how many more each hop reaches."""
    _add_hops(numbering := Numbering(len(catalog.bags), history.device), history, catalog, depth)
    return [len(rows) for rows in numbering.added[1:]]


def _add_hops(numbering: Numbering, history: Tensor, catalog: Catalog, depth: int) -> tuple[list[int], list[Tensor]]:
    """The count of items within each number of hops but the last, and those items' neighbours."""
    reached, reach, neighbors = numbering.add(history), [], [catalog.neighbors[:1]]
    for _ in range(depth):
        reach.append(numbering.count)
        neighbors.append(take(catalog.neighbors, reached))
        reached = numbering.add(neighbors[-1])
    return reach, neighbors


def make_batches(pages: Pages, batch_rows: int, random: np.random.Generator | None = None) -> list[Tensor]:
    sizes, order = pages.sizes.cpu().numpy(), batching_order(pages, random)
    ends = np.cumsum(sizes[order])
    total = int(ends[-1]) if len(ends) else 0
    batch_numbers = (ends - 1) * max(1, round(total / batch_rows)) // max(total, 1)
    batches = torch.from_numpy(order).to(pages.sizes.device).split(np.unique_counts(batch_numbers).counts.tolist())
    return list(batches) if random is None else [batches[index] for index in random.permutation(len(batches))]


def batching_order(pages: Pages, random: np.random.Generator | None) -> np.ndarray:
    """The pages that have rows: by similar size, to save padding, and then by user, whose pages share their clicks."""
    sizes, users = pages.sizes.cpu().numpy(), pages.users.cpu().numpy()
    if random is not None:
        users = random.permutation(len(users))[users]
    order = np.flatnonzero(sizes)
    return order[np.lexsort((users[order], size_classes(sizes[order])))]


def size_classes(sizes: np.ndarray) -> np.ndarray:
    """Each size rounded up to one of 1, 2, 4, 5, 8, 11, 16, 22..., which is at most 41% more."""
    return (2 ** (np.ceil(2 * np.log2(sizes)) / 2)).astype(np.int64)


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
