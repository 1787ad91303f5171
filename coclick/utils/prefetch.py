from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Produce the next item in a thread while the current one is in use. Items must not be None."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


def results_in_order[T](futures: Iterator[Future[T]], ahead: int) -> Iterator[T]:
    """While one is in use, the next `ahead` have been submitted."""
    pending: deque[Future[T]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
