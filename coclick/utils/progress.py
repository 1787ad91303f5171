"""Progress for long work: bars on a terminal's standard error, and log lines everywhere."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

log = logging.getLogger("coclick")
console = Console(stderr=True)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it."""
    if not total or not console.is_terminal:
        yield lambda steps: None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True) as progress:
        task = progress.add_task(description, total=total)
        yield lambda steps: progress.advance(task, steps)


def track[T](items: Sequence[T], description: str) -> Iterator[T]:
    with progress_bar(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


class StageTimer:
    """Times a stage from its creation, for the one line that it logs when it has done something."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.started = time.perf_counter()

    def done(self, summary: str) -> None:
        log.info("%-14s %6.1f s  %s", self.name, time.perf_counter() - self.started, summary)


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
