"""Samples as a stream of encoded chunks. One is in use and one is being read, however many there are."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from coclick.training.encoding import Catalog, Pages
from coclick.training.model import Model
from coclick.training.samples import Chunk, SampleDay, SampleFolder


class Stream:
    def __init__(self, folder: SampleFolder, model: Model) -> None:
        self.folder, self.model = folder, model
        self._latest: tuple[SampleDay, Catalog] | None = None

    def __call__(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Pages, Catalog]]:
        with ThreadPoolExecutor(1) as reader:
            coming = [reader.submit(self._encode, chunk) for chunk in chunks[:1]]
            for place in range(len(chunks)):
                encoded = coming.pop().result()
                coming = [reader.submit(self._encode, chunk) for chunk in chunks[place + 1 : place + 2]]
                yield encoded

    def _encode(self, chunk: Chunk) -> tuple[Pages, Catalog]:
        if self._latest is None or self._latest[0] != chunk.day:
            self._latest = chunk.day, self.model.catalog(self.folder.items(chunk.day, self.model.item_columns))
        catalog = self._latest[1]
        return self.model.pages(chunk.read(self.model.page_columns), catalog), catalog
