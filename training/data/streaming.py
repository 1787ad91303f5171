"""Samples as a stream of encoded chunks, which threads read ahead of their use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from coclick.graph.subgraph import distinct_ids, read_item_rows, subgraph_ids
from coclick.graph.vectors import HOPS
from coclick.training.data.outcome_labels import LABEL_COLUMNS, OutcomeLabels
from coclick.training.data.samples import ITEM_LISTS, MAX_ITEMS_IN_MEMORY, Chunk, Period, SampleFolder, present_columns
from coclick.training.encoding import COUNT_COLUMNS, Catalog, Pages, overall_ctr
from coclick.training.model import Model
from coclick.utils import resources
from coclick.utils.prefetch import results_in_order

# If a day has too many items to load, a catalog holds those that this many chunks reach. Each costs an item scan.
CHUNKS_PER_CATALOG = 32
# A daily run goes back and forth between yesterday's last pages and today's.
CACHED_CATALOGS = 2
MAX_READERS = 8

# By outcome: the pages whose labels to give.
Labelled = Mapping[str, Sequence[Period]]
# From a chunk's number, its pages and its catalog: the pages to use, and anything else.
type Prepare[T] = Callable[[int, Pages, Catalog], tuple[Pages, T]]


class Stream:
    def __init__(self, folder: SampleFolder, model: Model) -> None:
        self.folder, self.model = folder, model
        # A live model's input may have been removed or redefined since. Its column then holds another feature.
        gone = [feature for feature in model.card.inputs if feature not in folder.manifest.inputs]
        stale = {column for feature in gone for column in (feature.column, feature.reference_column)}
        self.page_columns = [column for column in model.encoder.page_columns if column not in stale]
        self.item_columns = [column for column in model.encoder.item_columns if column not in stale]
        self._outcome_labels = OutcomeLabels(folder.root)
        self._catalogs: dict[object, Future[Catalog]] = {}
        self._on_device: tuple[Catalog, Catalog] | None = None
        # One thread outruns training on a CPU, whose cores are better spent on the steps.
        self.readers = min(MAX_READERS, resources.cores()) if model.device.type == "cuda" else 1

    def __call__(self, chunks: Sequence[Chunk], labelled: Labelled | None = None) -> Iterator[tuple[Pages, Catalog]]:
        for pages, catalog, _ in self.prepared(chunks, labelled or {}, lambda number, pages, catalog: (pages, None)):
            yield self.model.tensors(pages), catalog

    def prepared[T](
        self, chunks: Sequence[Chunk], labelled: Labelled, prepare: Prepare[T]
    ) -> Iterator[tuple[Pages, Catalog, T]]:
        """What `prepare` makes of each chunk in a reader's thread. Only the catalog is on the device."""

        def read(number: int, chunk: Chunk, pending: Future[Catalog]) -> tuple[Pages, Catalog, T]:
            pages, extra = prepare(number, self._pages(chunk, catalog := pending.result(), labelled), catalog)
            if self.model.device.type == "cuda":
                with torch.cuda.device(self.model.device):
                    pages = pages.map(Tensor.pin_memory)
            return pages, catalog, extra

        with ThreadPoolExecutor(self.readers) as threads:
            jobs = (
                threads.submit(read, number, *job) for number, job in enumerate(self._with_catalogs(chunks, threads))
            )
            for pages, catalog, extra in results_in_order(jobs, self.readers):
                if not self._on_device or self._on_device[0] is not catalog:
                    self._on_device = catalog, self.model.tensors(catalog)
                yield pages, self._on_device[1], extra

    def _with_catalogs(self, chunks: Sequence[Chunk], threads: Executor) -> Iterator[tuple[Chunk, Future[Catalog]]]:
        """A catalog is submitted before the chunks that wait for it."""
        for day, group in groupby(chunks, key=lambda chunk: chunk.day):
            day_chunks, fits = list(group), self.folder.item_count(day) <= MAX_ITEMS_IN_MEMORY
            size = len(day_chunks) if fits else CHUNKS_PER_CATALOG
            for run in (day_chunks[first : first + size] for first in range(0, len(day_chunks), size)):
                key = day.day if fits else frozenset((chunk.path, chunk.row_group, chunk.period) for chunk in run)
                if key not in self._catalogs:
                    self._catalogs = dict(list(self._catalogs.items())[1 - CACHED_CATALOGS :])
                    self._catalogs[key] = threads.submit(self._full_catalog if fits else self._subgraph_catalog, run)
                yield from ((chunk, self._catalogs[key]) for chunk in run)

    def _pages(self, chunk: Chunk, catalog: Catalog, labelled: Labelled) -> Pages:
        pages = chunk.read(self.page_columns + (LABEL_COLUMNS if labelled else []))
        terms = self.folder.manifest.base_rates.time_terms(chunk.day.day, pages)
        encoded = replace(self.model.encoder.pages(pages, catalog), time_terms=terms.astype(np.float32))
        if labelled:
            names = [outcome.name for outcome in self.model.card.outcomes]
            encoded = replace(encoded, outcome_labels=self._outcome_labels(chunk.day, pages, names, labelled))
        if not chunk.has_click_labels:
            encoded = replace(encoded, labels=encoded.labels * np.nan)
        return encoded.map(torch.from_numpy)

    def _full_catalog(self, run: list[Chunk]) -> Catalog:
        return self.model.encoder.catalog(self.folder.items(run[0].day, self.item_columns)).map(torch.from_numpy)

    def _subgraph_catalog(self, run: list[Chunk]) -> Catalog:
        encoder, paths = self.model.encoder, self.folder.item_paths(run[0].day)
        included = _ids_in(run, [name for name in encoder.page_columns if name in ITEM_LISTS and name != "history"])
        centres = _ids_in(run, ["history", *["item_ids"] * bool(encoder.depth)])
        hops = max(encoder.depth, HOPS * encoder.has_graph_vectors)
        ids = subgraph_ids(paths, included, centres, hops, encoder.neighbors)
        items = pa.concat_tables(read_item_rows(paths, ids, present_columns(paths, self.item_columns)))
        ctr = overall_ctr(self.folder.item_batches(run[0].day, COUNT_COLUMNS))
        return encoder.catalog(items, ids, ctr).map(torch.from_numpy)


def _ids_in(chunks: Sequence[Chunk], columns: list[str]) -> pa.Array:
    return distinct_ids(column for chunk in chunks for column in chunk.read(columns).select(columns).columns)
