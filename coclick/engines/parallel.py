"""Runs ingest's per-file work in parallel, such as on a cluster that shares the home."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from coclick.errors import CoclickError

# Like `map`, it returns results in order. The function, the items and the results must be picklable.
type ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def map_in_parallel[T, R](parallel_map: ParallelMap, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """A bad file's error is raised here, since a cluster would retry a failed task and bury the message."""
    for result in parallel_map(partial(_attempt, work), items) if items else ():
        if isinstance(result, CoclickError):
            raise result
        yield result


def _attempt[T, R](work: Callable[[T], R], item: T) -> R | CoclickError:
    try:
        return work(item)
    except CoclickError as error:
        return error
