"""Distinguishes a home from a copy of it."""

import socket
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from coclick.settings import Settings
from coclick.storage.database import open_database

# A replica has the same, and a database that was copied or restored from a dump does not.
DATABASE_ID = """
    SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()"""


class HomeLocation(BaseModel, frozen=True):
    path: Path
    host: str = ""
    inode: int | None  # of a file or folder in the home
    database: str | None = None  # of a stateless home, whose folder may be any

    @classmethod
    def of(cls, settings: Settings) -> Self:
        folder = cls.of_folder(settings.home)
        if not settings.is_stateless:
            return folder
        with open_database(settings).connect() as connection:
            return folder.model_copy(update={"database": connection.exec_driver_sql(DATABASE_ID).scalar()})

    @classmethod
    def of_folder(cls, home: Path) -> Self:
        # Not the home's own inode, which is the same for the roots of any two disks.
        locks = home / "locks"
        return cls(path=home, host=socket.gethostname(), inode=locks.stat().st_ino if locks.exists() else None)

    @property
    def address(self) -> str:
        return self.database or str(self.path)

    def is_same(self, other: Self) -> bool:
        """A home that was renamed or mounted elsewhere keeps its inode, and one that was restored keeps its path."""
        if self.database and other.database:
            return self.database == other.database
        return (self.path, self.host) == (other.path, other.host) or (self.inode or -1) == other.inode

    def __str__(self) -> str:
        return "another PostgreSQL database" if self.database else f"{self.path} on {self.host}"
