"""SQLite connections that threads share, and that never cross a fork.

An inherited connection acts as if it held the parent's locks, and even closing it is unsafe. So all connections
are closed before a fork, and both sides open new ones.
"""

import atexit
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_changed = threading.Condition()
# By file and timeout, each with the inode that it has open.
_idle: dict[tuple[Path, float], list[tuple[int, sqlite3.Connection]]] = defaultdict(list)
_in_use, _is_closing = 0, False


@contextmanager
def connection(path: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """A connection to the file that is now at this path. `timeout` is how long it waits for a writer."""
    global _in_use
    inode = path.stat().st_ino
    with _changed:
        _changed.wait_for(lambda: not _is_closing)
        _in_use += 1
        idle = _idle[path, timeout].pop() if _idle[path, timeout] else None
    db = None
    try:
        if idle and idle[0] == inode:
            db = idle[1]
        else:
            if idle:
                idle[1].close()
            db = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=timeout, check_same_thread=False)
            db.execute("PRAGMA synchronous = NORMAL")
        yield db
    except sqlite3.Error:
        # The file may be damaged and then repaired in place.
        if db:
            db.close()
        db = None
        raise
    finally:
        with _changed:
            _idle[path, timeout] += [(inode, db)] if db else []
            _in_use -= 1
            if _is_closing:
                _changed.notify_all()


def close(*paths: Path) -> None:
    """Close the idle connections to these files."""
    with _changed:
        for key in [key for key in _idle if key[0] in paths]:
            for _, db in _idle.pop(key):
                db.close()


def _before_fork() -> None:
    global _is_closing
    _changed.acquire()
    _is_closing = True
    _changed.wait_for(lambda: not _in_use, timeout=60)
    close(*(path for path, _ in _idle))


def _after_fork(is_child: bool) -> None:
    global _changed, _in_use, _is_closing
    _is_closing = False
    if is_child:
        _changed, _in_use = threading.Condition(), 0
    else:
        _changed.notify_all()
        _changed.release()


@atexit.register
def _keep_readable() -> None:
    """Closing the last connection removes the -wal and -shm files, which a user without write access needs to read."""
    paths = {path for path, _ in _idle}
    close(*paths)
    for path in filter(Path.exists, paths) if not _in_use else ():
        for suffix in ("-wal", "-shm"):
            with suppress(OSError):
                path.with_name(path.name + suffix).touch(exist_ok=False)


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
