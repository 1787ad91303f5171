"""Replacing a file whole, so that no reader finds half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place once it is on the disk. Writers must take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def put(path: Path, content: bytes, private: bool = False) -> None:
    with replacing(path) as draft:
        draft.touch(0o600 if private else 0o666)
        draft.write_bytes(content)
