"""Samples as a stream of encoded chunks. Only two are in memory: one in use, and one being read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import torch

from coclick.graph.subgraph import distinct_ids, read_item_rows, subgraph_ids
from coclick.training.data.outcome_labels import LABEL_COLUMNS, OutcomeLabels
from coclick.training.data.samples import ITEM_LISTS, MAX_ITEMS_IN_MEMORY, Chunk, Period, SampleFolder, present_columns
from coclick.training.encoding import COUNT_COLUMNS, Catalog, Pages, overall_ctr
from coclick.training.model import Model
from coclick.utils.prefetch import prefetch

# If a day has too many items to load, a catalog holds those that this many chunks reach. Each costs an item scan.
CHUNKS_PER_CATALOG = 32
# A daily run goes back and forth between yesterday's last pages and today's.
CACHED_CATALOGS = 2

# By outcome: the pages whose labels to give.
Labelled = Mapping[str, Sequence[Period]]


class Stream:
    def __init__(self, folder: SampleFolder, model: Model) -> None:
        self.folder, self.model = folder, model
        # A live model's input may have been removed or redefined since. Its column then holds another feature.
        gone = [feature for feature in model.card.inputs if feature not in folder.manifest.inputs]
        stale = {column for feature in gone for column in (feature.column, feature.reference_column)}
        self.page_columns = [column for column in model.encoder.page_columns if column not in stale]
        self.item_columns = [column for column in model.encoder.item_columns if column not in stale]
        self._outcome_labels = OutcomeLabels(folder.root)
        self._catalogs: dict[object, Catalog] = {}

    def __call__(self, chunks: Sequence[Chunk], labelled: Labelled | None = None) -> Iterator[tuple[Pages, Catalog]]:
        return prefetch(self._encoded(chunks, labelled or {}))

    def _encoded(self, chunks: Sequence[Chunk], labelled: Labelled) -> Iterator[tuple[Pages, Catalog]]:
        for day, group in groupby(chunks, key=lambda chunk: chunk.day):
            day_chunks, fits = list(group), self.folder.item_count(day) <= MAX_ITEMS_IN_MEMORY
            size = len(day_chunks) if fits else CHUNKS_PER_CATALOG
            for run in (day_chunks[first : first + size] for first in range(0, len(day_chunks), size)):
                key = day.day if fits else frozenset((chunk.path, chunk.row_group, chunk.period) for chunk in run)
                if key not in self._catalogs:
                    self._catalogs = dict(list(self._catalogs.items())[1 - CACHED_CATALOGS :])
                    self._catalogs[key] = self._full_catalog(run) if fits else self._subgraph_catalog(run)
                for chunk in run:
                    yield self._pages(chunk, self._catalogs[key], labelled), self._catalogs[key]

    def _pages(self, chunk: Chunk, catalog: Catalog, labelled: Labelled) -> Pages:
        pages = chunk.read(self.page_columns + (LABEL_COLUMNS if labelled else []))
        terms = torch.from_numpy(self.folder.manifest.base_rates.time_terms(chunk.day.day, pages))
        encoded = replace(self.model.pages(pages, catalog), time_terms=terms.float().to(self.model.device))
        if labelled:
            names = [outcome.name for outcome in self.model.card.outcomes]
            labels = torch.from_numpy(self._outcome_labels(chunk.day, pages, names, labelled))
            encoded = replace(encoded, outcome_labels=labels.to(self.model.device))
        return encoded if chunk.has_click_labels else replace(encoded, labels=encoded.labels * torch.nan)

    def _full_catalog(self, run: list[Chunk]) -> Catalog:
        return self.model.catalog(self.folder.items(run[0].day, self.item_columns))

    def _subgraph_catalog(self, run: list[Chunk]) -> Catalog:
        model, paths = self.model, self.folder.item_paths(run[0].day)
        included = _ids_in(
            run, [name for name in model.encoder.page_columns if name in ITEM_LISTS and name != "history"]
        )
        ids = subgraph_ids(paths, included, _ids_in(run, ["history"]), model.encoder.depth, model.encoder.neighbors)
        items = pa.concat_tables(read_item_rows(paths, ids, present_columns(paths, self.item_columns)))
        return model.tensors(
            model.encoder.catalog(items, ids, overall_ctr(self.folder.item_batches(run[0].day, COUNT_COLUMNS)))
        )


def _ids_in(chunks: Sequence[Chunk], columns: list[str]) -> pa.Array:
    return distinct_ids(column for chunk in chunks for column in chunk.read(columns).select(columns).columns)
