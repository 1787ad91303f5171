"""Samples as a stream of encoded chunks. One is in use and one is being read, however many there are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import torch

from coclick.graph.subgraph import distinct_ids, read_item_rows, subgraph_ids
from coclick.training.data.samples import ITEM_LISTS, MAX_ITEMS_WHOLE, Chunk, SampleFolder
from coclick.training.encoding import COUNT_COLUMNS, Catalog, Pages, overall_ctr
from coclick.training.model import Model
from coclick.utils.prefetch import prefetch

# Where a day has too many items to load, a catalog holds what this many chunks reach. Each costs a scan of them.
CHUNKS_A_CATALOG = 32
# A daily run goes back and forth between yesterday's last pages and today's.
CATALOGS_KEPT = 2


class Stream:
    def __init__(self, folder: SampleFolder, model: Model) -> None:
        self.folder, self.model = folder, model
        self._kept: dict[object, Catalog] = {}

    def __call__(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Pages, Catalog]]:
        return prefetch(self._encoded(chunks))

    def _encoded(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Pages, Catalog]]:
        for day, group in groupby(chunks, key=lambda chunk: chunk.day):
            of_day, is_whole = list(group), self.folder.item_count(day) <= MAX_ITEMS_WHOLE
            size = len(of_day) if is_whole else CHUNKS_A_CATALOG
            for run in (of_day[first : first + size] for first in range(0, len(of_day), size)):
                key = day.day if is_whole else frozenset((chunk.path, chunk.row_group, chunk.period) for chunk in run)
                if key not in self._kept:
                    self._kept = dict(list(self._kept.items())[1 - CATALOGS_KEPT :])
                    self._kept[key] = self._whole_catalog(run) if is_whole else self._reached_catalog(run)
                for chunk in run:
                    yield self._pages(chunk, self._kept[key]), self._kept[key]

    def _pages(self, chunk: Chunk, catalog: Catalog) -> Pages:
        pages = chunk.read(self.model.page_columns)
        terms = torch.from_numpy(self.folder.manifest.base_rates.time_terms(chunk.day.day, pages))
        return replace(self.model.pages(pages, catalog), time_terms=terms.float().to(self.model.device))

    def _whole_catalog(self, run: list[Chunk]) -> Catalog:
        return self.model.catalog(self.folder.items(run[0].day, self.model.item_columns))

    def _reached_catalog(self, run: list[Chunk]) -> Catalog:
        model, paths = self.model, self.folder.item_paths(run[0].day)
        named = _ids_in(run, [name for name in model.page_columns if name in ITEM_LISTS and name != "history"])
        ids = subgraph_ids(paths, named, _ids_in(run, ["history"]), model.depth, model.network.config.neighbors)
        items = pa.concat_tables(read_item_rows(paths, ids, model.item_columns))
        return model.catalog(items, among=ids, overall=overall_ctr(self.folder.item_batches(run[0].day, COUNT_COLUMNS)))


def _ids_in(chunks: Sequence[Chunk], columns: list[str]) -> pa.Array:
    return distinct_ids(column for chunk in chunks for column in chunk.read(columns).select(columns).columns)
