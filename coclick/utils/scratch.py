"""Working folders in the home: the system's temporary folder is often small, or held in memory."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from coclick.utils.files import file_lock

LOCK = ".lock"


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """The folder is locked while in use, which distinguishes it from one left by a killed process."""
    root = home / "scratch"
    root.mkdir(exist_ok=True)
    with ExitStack() as stack:
        with file_lock(home / "locks" / "scratch", fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=root))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.enter_context(file_lock(folder / LOCK, fcntl.LOCK_SH))
        yield folder


def clear_scratch(home: Path) -> None:
    root = home / "scratch"
    with file_lock(home / "locks" / "scratch"):
        for folder in root.glob("*/"):
            with suppress(BlockingIOError, FileNotFoundError):
                with file_lock(folder / LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    pass
                shutil.rmtree(folder, ignore_errors=True)
