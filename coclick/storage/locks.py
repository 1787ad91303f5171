from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from coclick.progress import log
from coclick.settings import Settings


@contextmanager
def exclusive(settings: Settings, work: str) -> Iterator[None]:
    """Wait until no other process is doing this work in this home. A killed holder frees the lock."""
    lock = FileLock(settings.home / "locks" / work)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another run to finish its %s step", work)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
