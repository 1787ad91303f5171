"""Locks on a home's work: in PostgreSQL if the ledger is there, else on files. A holder that is killed frees them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from coclick.settings import Settings
from coclick.storage.advisory_locks import current_session, lock_session
from coclick.storage.database import open_database
from coclick.utils.progress import log

WAITING = "Waiting for another run to finish its %s step"


@contextmanager
def exclusive(settings: Settings, work: str) -> Iterator[None]:
    """Wait until no other process is doing this work for this home."""
    if not settings.database:
        with exclusive_on_disk(settings, work):
            yield
        return
    (settings.home / "locks").mkdir(exist_ok=True)  # HomeLocation knows a home by this folder
    with lock_session(open_database(settings)) as session:
        quiet_until = time.monotonic() + 1
        while not session.call("pg_try_advisory_lock", work):
            if time.monotonic() > quiet_until:
                log.info(WAITING, work)
                session.call("pg_advisory_lock", work)
                break
            time.sleep(0.05)
        try:
            yield
        finally:
            session.release(work)


@contextmanager
def exclusive_on_disk(settings: Settings, work: str) -> Iterator[None]:
    """Excludes only the processes that share the home's folder."""
    lock = FileLock(settings.home / "locks" / work)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info(WAITING, work.partition(".")[0])
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def require_locks(settings: Settings) -> None:
    """Raise if this thread has lost its locks. For changes outside the ledger, whose own commits would fail."""
    if settings.database and (session := current_session(open_database(settings))):
        session.run("SELECT 1")


@contextmanager
def in_progress(settings: Settings, work: str) -> Iterator[None]:
    """Mark work as running, so that others can wait for it. Any number of processes may do it concurrently."""
    if settings.database:
        with lock_session(open_database(settings)) as session:
            session.call("pg_advisory_lock_shared", work)
            try:
                yield
            finally:
                session.release(work, is_shared=True)
        return
    name = f"{work}.{uuid.uuid4().hex}"
    with exclusive(settings, name):
        try:
            yield
        finally:
            (settings.home / "locks" / name).unlink(missing_ok=True)


def wait_until_finished(settings: Settings, work: str) -> None:
    if settings.database:
        with lock_session(open_database(settings)) as session:
            # A queued request would hold up the runs that begin meanwhile.
            while not session.call("pg_try_advisory_xact_lock", work):
                time.sleep(1)
        return
    while lock_file := next((settings.home / "locks").glob(f"{work}.*"), None):
        with exclusive(settings, lock_file.name):
            lock_file.unlink(missing_ok=True)
