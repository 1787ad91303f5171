"""Doing ingest's work on each file elsewhere, such as in the tasks of a cluster that shares the home."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from coclick.errors import CoclickError

T = TypeVar("T")
R = TypeVar("R")

# Like `map`, it gives the results in order. The work, the items and the results can all be pickled.
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def map_in_parallel(parallel_map: ParallelMap, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The results. A bad file's error is raised here, since a cluster would retry its task and bury the message."""
    for result in parallel_map(partial(_attempt, work), items) if items else ():
        if isinstance(result, CoclickError):
            raise result
        yield result


def _attempt(work: Callable[[T], R], item: T) -> R | CoclickError:
    try:
        return work(item)
    except CoclickError as error:
        return error
