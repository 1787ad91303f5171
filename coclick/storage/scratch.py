"""Working folders in the home: the system's temporary folder is often small, or held in memory."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coclick.settings import Settings


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """It is locked while it is in use, which tells it from one that a killed process left."""
    root = settings.home / "scratch"
    root.mkdir(exist_ok=True)
    with _opened(root) as making:
        fcntl.flock(making, fcntl.LOCK_SH)
        folder = Path(tempfile.mkdtemp(dir=root))
        with _opened(folder) as using:
            fcntl.flock(using, fcntl.LOCK_SH)
            fcntl.flock(making, fcntl.LOCK_UN)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)


def clear_scratch(settings: Settings) -> None:
    root = settings.home / "scratch"
    root.mkdir(exist_ok=True)
    with _opened(root) as making:
        fcntl.flock(making, fcntl.LOCK_EX)
        for folder in root.iterdir():
            with suppress(BlockingIOError, FileNotFoundError), _opened(folder) as using:
                fcntl.flock(using, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
