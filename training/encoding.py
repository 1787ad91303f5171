"""Encodes features as arrays. Training and serving share this code, so their inputs cannot be skewed.

Shapes: N items in the catalog, F fields of an item, K neighbours, P pages, R shown items over all the pages,
S clicks of history, X items around a click, C candidates, G fields of a user, Q query terms, O outcomes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.graph.terms import query_terms
from coclick.graph.vectors import graph_vectors
from coclick.model_inputs import MODEL_INPUTS
from coclick.training.arrays import Array, Arrays, Encoded
from coclick.training.data.base_rates import logit
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.inputs.columns import TableColumns
from coclick.training.inputs.encoder import InputEncoder
from coclick.training.model_card import ModelCard
from coclick.training.nn.static import is_exporting, is_static
from coclick.utils.arrow import Column, Index, as_array, factorize, list_lengths, pad_sequences, to_floats

if TYPE_CHECKING:
    from torch import Tensor

PADDING, UNKNOWN, FIRST_ITEM = 0, 1, 2
STATISTICS = 4
MAX_TERMS = 16
NO_IDS = pa.array([], pa.string())

PAGE_COLUMNS = ["event_time", "user_id", "query", "item_ids", "positions", "labels", "history", "history_times"]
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
    if is_exporting():
        return table[rows]
    if is_static() and table.requires_grad:
        from coclick.training.nn.sparse import spread_padding  # servers use this module without PyTorch

        table, rows = spread_padding(table, rows)
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


@dataclass(frozen=True)
class Catalog(Arrays):
    """One day's items, as one model sees them. Its first two rows are PADDING and UNKNOWN."""

    index: Index
    overall_ctr: float
    bags: Array  # [N, F] rows of the embedding table
    statistics: Array  # [N, STATISTICS]
    neighbors: Array  # [N, K] rows of the catalog
    graph_vectors: Array  # [N, any] with one column of zeros if the model does not read them
    content: Encoded  # [N] tags, text and vectors
    numbers: dict[str, np.ndarray]  # [N, any] of the other declared features, by column

    def find(self, ids: Column) -> np.ndarray:
        return self.index.find(ids) + FIRST_ITEM


@dataclass(frozen=True)
class Pages(Arrays):
    """Pages whose items are rows of a catalog."""

    starts: Array  # [P] each page's offset into shown, positions and labels
    sizes: Array  # [P]
    shown: Array  # [R]
    positions: Array  # [R]
    labels: Array  # [R]
    history: Array  # [P, S] newest first
    ages: Array  # [P, S] seconds from each click to the page
    context: Array  # [P, S, X]
    candidates: Array  # [P, C]
    earlier_items: Array  # [P, earlier pages, their items] newest first
    earlier_clicks: Array  # same shape
    users: Array  # [P] numbered from 0 within these pages
    user_bags: Array  # [P, G]
    user_statistics: Array  # [P, STATISTICS]
    terms: Array  # [P, Q]
    page_inputs: Encoded  # [P]
    row_inputs: Encoded  # [R]
    # Only training sets these.
    time_terms: Array  # [P] what the day and the hour add to the logits
    outcome_labels: Array  # [R, O] NaN where unknown
    dropped_candidates: Array  # [P, C] shown candidates whose rows negative downsampling dropped


def overall_ctr(items: Iterable[pa.Table | pa.RecordBatch]) -> float:
    """Over all of a day's items, which may come in parts. NaN if there were no impressions."""
    counts = [[pc.sum(part[name], min_count=0).as_py() for name in COUNT_COLUMNS] for part in items]
    impressions, clicks = np.sum([[0, 0], *counts], axis=0)
    return float(clicks / impressions) if impressions else np.nan


class Encoder:
    """Encodes items and pages as one model reads them."""

    def __init__(self, card: ModelCard, vocabulary: Vocabulary) -> None:
        self.card, self.vocabulary = card, vocabulary
        self.inputs = InputEncoder(card.inputs, vocabulary, card.timezone)
        self.reads = MODEL_INPUTS[card.name] - (set() if card.has_candidates else {"candidates"})
        self.depth = card.training.network.hops if "neighbors" in self.reads else 0
        self.neighbors = card.training.network.neighbors if self.depth else 0
        self.has_graph_vectors = bool(self.depth) and card.training.network.adds("graph_vectors")
        extra_columns = [column for name in sorted(self.reads) for column in INPUT_COLUMNS[name]]
        self.page_columns = [*PAGE_COLUMNS, *extra_columns, *self.inputs.page_columns]
        self.item_columns = [*ITEM_COLUMNS, *["neighbors"] * bool(self.depth), *self.inputs.item_columns]
        self.item_columns += ["neighbor_weights"] * self.has_graph_vectors

    def catalog(self, items: pa.Table, subset: pa.Array | None = None, ctr: float | None = None) -> Catalog:
        """All of a day's items, or a `subset`. A subset cannot give the overall `ctr`, so pass that too."""
        ctr = overall_ctr([items]) if ctr is None else ctr
        # An item that the model knows keeps its vector after it has left the day's features.
        known = self.vocabulary.known["item"].index.values
        if subset is not None:
            known = known.take(pc.index_in(subset, known).drop_null().sort())
        return self.items(items, ctr, known.filter(pc.invert(pc.is_in(known, as_array(items["item_id"])))))

    def items(self, items: pa.Table, ctr: float, only_known: pa.Array = NO_IDS) -> Catalog:
        """A catalog of these items, followed by the ids that have only a vector."""
        index = Index(pa.concat_arrays([as_array(items["item_id"]), only_known]))
        blanks = [pa.table({"item_id": ids}) for ids in (pa.nulls(FIRST_ITEM, pa.string()), only_known)]
        columns = [*ITEM_COLUMNS, *(name for name in self.inputs.item_columns if name in items.column_names)]
        rows = pa.concat_tables([blanks[0], items.select(columns), blanks[1]], promote_options="default")

        bags = self.vocabulary.bags("item", rows)
        content, numbers = self.inputs.encode_items(TableColumns(rows))
        for tokens in (bags, *content.tokens.values()):
            tokens[PADDING] = 0
        neighbors = self._edges(items, "neighbors", len(rows), lambda ids: index.find(ids) + FIRST_ITEM)
        vectors = np.zeros((len(rows), 1), np.float16)
        if self.has_graph_vectors:
            weights = self._edges(items, "neighbor_weights", len(rows), pa.Array.to_numpy)
            clicks = np.nan_to_num(to_floats(rows["item_clicks"]))
            vectors = graph_vectors(rows["item_id"].to_pylist(), neighbors, weights, clicks)
        return Catalog(index, ctr, bags, _statistics("item", rows, ctr), neighbors, vectors, content, numbers)

    def _edges(self, items: pa.Table, column: str, rows: int, numbers: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """[N, K]: a number for each item's first neighbours, and zero for padding."""
        edges, first = np.zeros((rows, max(self.neighbors, 1)), np.int32), FIRST_ITEM
        # A chunk at a time, since the ids of all the lists may exceed an Arrow array's limit of 2 GiB.
        for lists in items[column].chunks if self.depth else ():
            padded = pad_sequences(numbers(lists.flatten()), list_lengths(lists), self.neighbors)
            edges[first : (first := first + len(lists)), : padded.shape[1]] = padded
        return edges

    def pages(self, pages: pa.Table, catalog: Catalog) -> Pages:
        """An input that the model does not read, or whose columns are absent, is empty."""

        def id_lists(lists: pa.Array) -> np.ndarray:
            return pad_sequences(catalog.find(lists.flatten()), list_lengths(lists))

        shown, history = as_array(pages["item_ids"]), as_array(pages["history"])
        sizes, clicks = list_lengths(shown).astype(np.int64), list_lengths(history)
        times = as_array(pages["event_time"]).cast(pa.int64()).to_numpy() // 1000
        shown_rows = catalog.find(shown.flatten())

        context = np.zeros((len(pages), int(clicks.max(initial=1)), 1), np.int32)
        if "context" in self.reads:
            context = pad_sequences(id_lists(as_array(pages["context"]).flatten()), clicks)
        candidates = np.zeros((len(pages), 1), np.int32)
        if "candidates" in self.reads:
            candidates = id_lists(as_array(pages["candidates"]))
        earlier_items, earlier_clicks = np.zeros((len(pages), 1, 1), np.int32), np.zeros((len(pages), 1, 1), bool)
        if "earlier_pages" in self.reads:
            earlier, flags = as_array(pages["earlier_items"]), as_array(pages["earlier_clicks"]).flatten()
            earlier_items = pad_sequences(id_lists(earlier.flatten()), list_lengths(earlier))
            earlier_clicks = pad_sequences(
                pad_sequences(to_floats(flags.flatten()) > 0, list_lengths(flags)), list_lengths(earlier)
            )
        terms, term_counts = query_terms(pages["query"])
        item_numbers = {column: numbers[shown_rows] for column, numbers in catalog.numbers.items()}
        page_inputs, row_inputs = self.inputs.encode_pages(TableColumns(pages), times, sizes, item_numbers)
        click_times = as_array(pages["history_times"]).flatten().to_numpy()
        return Pages(
            starts=np.cumsum(sizes) - sizes,
            sizes=sizes,
            shown=shown_rows,
            positions=as_array(pages["positions"]).flatten().to_numpy().astype(np.int64),
            labels=as_array(pages["labels"]).flatten().to_numpy(zero_copy_only=False).astype(np.float32),
            history=id_lists(history),
            ages=pad_sequences(click_ages(times.repeat(clicks), click_times), clicks),
            context=context,
            candidates=candidates,
            earlier_items=earlier_items,
            earlier_clicks=earlier_clicks,
            users=factorize(pages["user_id"]),
            user_bags=self.vocabulary.bags("user", pages),
            user_statistics=_statistics("user", pages, catalog.overall_ctr),
            terms=pad_sequences(self.vocabulary.rows_of("term", terms).astype(np.int32), term_counts, MAX_TERMS),
            page_inputs=page_inputs,
            row_inputs=row_inputs,
            time_terms=np.zeros(len(pages), np.float32),
            outcome_labels=np.full((sizes.sum(), len(self.card.outcomes)), np.nan, np.float32),
            dropped_candidates=np.zeros(candidates.shape, bool),
        )


def click_ages(request_times: np.ndarray | int, click_times: np.ndarray) -> np.ndarray:
    """In seconds, from epoch milliseconds."""
    return (np.maximum(request_times - click_times, 0) / 1000).astype(np.float32)


def _statistics(entity: str, table: pa.Table, base_ctr: float) -> np.ndarray:
    """All zero for an entity with no impressions. The CTR is relative, so that it means the same in any season."""
    impressions, clicks, ctr = (to_floats(table[f"{entity}_{name}"]) for name in ("impressions", "clicks", "ctr"))
    lift = logit(ctr) - logit(np.array(base_ctr))
    columns = [impressions > 0, np.log1p(impressions) / 5, np.log1p(clicks) / 5, np.where(impressions > 0, lift, 0)]
    return np.nan_to_num(np.stack(columns, axis=1)).astype(np.float32)
