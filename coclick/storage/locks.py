"""File locks in a home. The operating system releases them when their holder exits, even if it is killed."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from coclick.settings import Settings
from coclick.utils.progress import log


@contextmanager
def exclusive(settings: Settings, work: str) -> Iterator[None]:
    """Wait until no other process is doing this work in this home."""
    lock = FileLock(settings.home / "locks" / work)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another run to finish its %s step", work.partition(".")[0])
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def in_progress(settings: Settings, work: str) -> Iterator[None]:
    """Mark work as running, so that others can wait for it. Any number of processes may do it concurrently."""
    name = f"{work}.{uuid.uuid4().hex}"
    with exclusive(settings, name):
        try:
            yield
        finally:
            (settings.home / "locks" / name).unlink(missing_ok=True)


def wait_until_finished(settings: Settings, work: str) -> None:
    while lock_file := next((settings.home / "locks").glob(f"{work}.*"), None):
        with exclusive(settings, lock_file.name):
            lock_file.unlink(missing_ok=True)
