from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterator[T]) -> Iterator[T]:
    """Make the next item in a thread while this one is in use. None may not be an item."""
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, items, None)
        while (ready := coming.result()) is not None:
            coming = maker.submit(next, items, None)
            yield ready
