"""Distinguishes a home from a copy of it."""

import socket
from pathlib import Path
from typing import Self

from pydantic import BaseModel


class HomeLocation(BaseModel, frozen=True):
    path: Path
    host: str = ""
    inode: int | None  # of a file or folder in the home

    @classmethod
    def of(cls, home: Path) -> Self:
        # Not the home's own inode, which is the same for the roots of any two disks.
        locks = home / "locks"
        return cls(path=home, host=socket.gethostname(), inode=locks.stat().st_ino if locks.exists() else None)

    def is_same(self, other: Self) -> bool:
        """A home that was renamed or mounted elsewhere keeps its inode, and one that was restored keeps its path."""
        return (self.path, self.host) == (other.path, other.host) or (self.inode or -1) == other.inode

    def __str__(self) -> str:
        return f"{self.path} on {self.host}"
