"""Encodes features as tensors. Training and serving share this code, so their inputs cannot be skewed.

Shapes: N items in the catalog, F fields of an item, K neighbours, P pages, R shown items over all the pages,
S clicks of history, X items around a click, C candidates, G fields of a user, Q query terms, O outcomes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from coclick.graph.terms import query_terms
from coclick.training.data.base_rates import logit
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.inputs.columns import Columns, TableColumns
from coclick.training.inputs.encoder import InputEncoder
from coclick.training.inputs.tensors import Encoded
from coclick.utils.arrow import Column, Index, as_array, factorize, list_lengths, pad_sequences, to_floats

PADDING, UNKNOWN = 0, 1
STATISTICS = 4
MAX_TERMS = 16

PAGE_COLUMNS = ["user_id", "query", "item_ids", "positions", "labels", "history", "history_times"]
PAGE_COLUMNS += ["user_impressions", "user_clicks", "user_ctr", "user_categories", "user_numbers"]
INPUT_COLUMNS = {
    "context": ["context"],
    "candidates": ["candidates"],
    "earlier_pages": ["earlier_items", "earlier_clicks"],
    "neighbors": [],
}
COUNT_COLUMNS = ["item_impressions", "item_clicks"]
ITEM_COLUMNS = ["item_id", *COUNT_COLUMNS, "item_ctr", "item_categories", "item_numbers"]


def take(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows], using the kernel with the fastest forward and backward passes."""
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


class Tensors:
    """A dataclass whose tensors move to a device together."""

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        moved = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor | Encoded)}
        return replace(self, **moved)  # type: ignore[type-var]


@dataclass(frozen=True)
class Catalog(Tensors):
    """One day's items, as one model sees them. Its first two rows are PADDING and UNKNOWN."""

    index: Index
    overall_ctr: float
    bags: Tensor  # [N, F] rows of the embedding table
    statistics: Tensor  # [N, STATISTICS]
    neighbors: Tensor  # [N, K] rows of the catalog
    content: Encoded  # [N] tags, text and vectors
    numbers: dict[str, np.ndarray]  # [N, any] of the other declared features, by column

    def find(self, ids: Column) -> np.ndarray:
        return self.index.find(ids) + UNKNOWN + 1


@dataclass(frozen=True)
class Pages(Tensors):
    """Pages whose items are rows of a catalog."""

    starts: Tensor  # [P] each page's offset into shown, positions and labels
    sizes: Tensor  # [P]
    shown: Tensor  # [R]
    positions: Tensor  # [R]
    labels: Tensor  # [R]
    history: Tensor  # [P, S] newest first
    ages: Tensor  # [P, S] seconds from each click to the page
    context: Tensor  # [P, S, X]
    candidates: Tensor  # [P, C]
    earlier_items: Tensor  # [P, earlier pages, their items] newest first
    earlier_clicks: Tensor  # same shape
    users: Tensor  # [P] numbered from 0 within these pages
    user_bags: Tensor  # [P, G]
    user_statistics: Tensor  # [P, STATISTICS]
    terms: Tensor  # [P, Q]
    page_inputs: Encoded  # [P]
    row_inputs: Encoded  # [R]
    # Only training sets these.
    time_terms: Tensor  # [P] what the day and the hour add to the logits
    outcome_labels: Tensor  # [R, O] NaN where unknown
    dropped_candidates: Tensor  # [P, C] shown candidates whose rows negative downsampling dropped


def overall_ctr(items: Iterable[pa.Table | pa.RecordBatch]) -> float:
    """Over all of a day's items, which may come in parts. NaN if there were no impressions."""
    counts = [[pc.sum(part[name], min_count=0).as_py() for name in COUNT_COLUMNS] for part in items]
    impressions, clicks = np.sum([[0, 0], *counts], axis=0)
    return float(clicks / impressions) if impressions else np.nan


def encode_catalog(
    items: pa.Table,
    vocabulary: Vocabulary,
    inputs: InputEncoder,
    neighbors: int,
    subset: pa.Array | None,
    ctr: float | None,
) -> Catalog:
    """Encode all of a day's items, or a `subset`. A subset cannot give the overall `ctr`, so pass that too."""
    ctr = overall_ctr([items]) if ctr is None else ctr
    # An item that the model knows keeps its vector after it has left the day's features.
    known = vocabulary.known["item"].index.values
    if subset is not None:
        known = known.take(pc.index_in(subset, known).drop_null().sort())
    only_known = known.filter(pc.invert(pc.is_in(known, as_array(items["item_id"]))))
    return encode_items(items, only_known, vocabulary, inputs, neighbors, ctr)


def encode_items(
    items: pa.Table, only_known: pa.Array, vocabulary: Vocabulary, inputs: InputEncoder, neighbors: int, ctr: float
) -> Catalog:
    """A catalog of these items, followed by the ids that have only a vector."""
    index = Index(pa.concat_arrays([as_array(items["item_id"]), only_known]))
    blanks = [pa.table({"item_id": ids}) for ids in (pa.nulls(2, pa.string()), only_known)]
    columns = [*ITEM_COLUMNS, *(name for name in inputs.item_columns if name in items.column_names)]
    rows = pa.concat_tables([blanks[0], items.select(columns), blanks[1]], promote_options="default")

    bags = vocabulary.bags("item", rows)
    bags[PADDING] = 0
    content, numbers = inputs.encode_items(TableColumns(rows))
    for tokens in content.tokens.values():
        tokens[PADDING] = 0
    table = np.zeros((len(rows), 1), np.int32)
    if neighbors:
        # A chunk at a time, since the ids of all the lists may exceed an Arrow array's limit of 2 GiB.
        chunks = items["neighbors"].chunks
        neighbor_rows = np.concatenate([np.empty(0, np.int32), *(index.find(lists.flatten()) for lists in chunks)])
        sizes = np.concatenate([np.empty(0, np.int32), *map(list_lengths, chunks)])
        table = np.pad(pad_sequences(neighbor_rows + UNKNOWN + 1, sizes, neighbors), ((2, len(only_known)), (0, 0)))
    return Catalog(
        index=index,
        overall_ctr=ctr,
        bags=torch.from_numpy(bags),
        statistics=_statistics("item", rows, ctr),
        neighbors=torch.from_numpy(table),
        content=content,
        numbers=numbers,
    )


def encode_pages(
    pages: pa.Table, catalog: Catalog, vocabulary: Vocabulary, inputs: InputEncoder, columns: Columns, outcomes: int
) -> Pages:
    """Encode samples, or a request laid out like one. An input whose columns are absent is empty."""

    def id_lists(lists: pa.Array) -> np.ndarray:
        return pad_sequences(catalog.find(lists.flatten()), list_lengths(lists))

    shown, history = as_array(pages["item_ids"]), as_array(pages["history"])
    sizes, clicks = list_lengths(shown).astype(np.int64), list_lengths(history)
    times = as_array(pages["event_time"]).cast(pa.int64()).to_numpy() // 1000
    ages = (times.repeat(clicks) - as_array(pages["history_times"]).flatten().to_numpy()) / 1000

    context = np.zeros((len(pages), int(clicks.max(initial=1)), 1), np.int32)
    if "context" in pages.column_names:
        context = pad_sequences(id_lists(as_array(pages["context"]).flatten()), clicks)
    candidates = np.zeros((len(pages), 1), np.int32)
    if "candidates" in pages.column_names:
        candidates = id_lists(as_array(pages["candidates"]))
    earlier_items, earlier_clicks = np.zeros((len(pages), 1, 1), np.int32), np.zeros((len(pages), 1, 1), bool)
    if "earlier_items" in pages.column_names:
        earlier, flags = as_array(pages["earlier_items"]), as_array(pages["earlier_clicks"]).flatten()
        earlier_items = pad_sequences(id_lists(earlier.flatten()), list_lengths(earlier))
        earlier_clicks = pad_sequences(
            pad_sequences(to_floats(flags.flatten()) > 0, list_lengths(flags)), list_lengths(earlier)
        )
    terms, term_counts = query_terms(pages["query"])

    arrays = {
        "starts": np.cumsum(sizes) - sizes,
        "sizes": sizes,
        "shown": catalog.find(shown.flatten()),
        "positions": as_array(pages["positions"]).flatten().to_numpy().astype(np.int64),
        "labels": as_array(pages["labels"]).flatten().to_numpy(zero_copy_only=False).astype(np.float32),
        "history": id_lists(history),
        "ages": pad_sequences(np.maximum(ages, 0).astype(np.float32), clicks),
        "context": context,
        "candidates": candidates,
        "earlier_items": earlier_items,
        "earlier_clicks": earlier_clicks,
        "users": factorize(pages["user_id"]),
        "user_bags": vocabulary.bags("user", pages),
        "terms": pad_sequences(vocabulary.rows_of("term", terms).astype(np.int32), term_counts, MAX_TERMS),
        "time_terms": np.zeros(len(pages), np.float32),
        "outcome_labels": np.full((sizes.sum(), outcomes), np.nan, np.float32),
        "dropped_candidates": np.zeros(candidates.shape, bool),
    }
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    item_numbers = {column: numbers[arrays["shown"]] for column, numbers in catalog.numbers.items()}
    page_inputs, row_inputs = inputs.encode_pages(columns, times, sizes, item_numbers)
    statistics = _statistics("user", pages, catalog.overall_ctr)
    return Pages(**tensors, user_statistics=statistics, page_inputs=page_inputs, row_inputs=row_inputs)


def _statistics(entity: str, table: pa.Table, base_ctr: float) -> Tensor:
    """All zero for an entity with no impressions. The CTR is relative, so that it means the same in any season."""
    impressions, clicks, ctr = (to_floats(table[f"{entity}_{name}"]) for name in ("impressions", "clicks", "ctr"))
    lift = logit(ctr) - logit(np.array(base_ctr))
    columns = [impressions > 0, np.log1p(impressions) / 5, np.log1p(clicks) / 5, np.where(impressions > 0, lift, 0)]
    return torch.from_numpy(np.nan_to_num(np.stack(columns, axis=1)).astype(np.float32))
