"""Locks on a home's files, which the system frees when their holder ends, however it ends."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from coclick.settings import Settings
from coclick.utils.progress import log


@contextmanager
def exclusive(settings: Settings, work: str) -> Iterator[None]:
    """Wait until no other process is doing this work in this home. A killed holder frees the lock."""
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
    """Do work that any number of processes may do at once, and that others can wait for."""
    name = f"{work}.{uuid.uuid4().hex}"
    with exclusive(settings, name):
        try:
            yield
        finally:
            (settings.home / "locks" / name).unlink(missing_ok=True)


def wait_until_finished(settings: Settings, work: str) -> None:
    while announced := next((settings.home / "locks").glob(f"{work}.*"), None):
        with exclusive(settings, announced.name):
            announced.unlink(missing_ok=True)
