"""What every reader gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from coclick.engines.duckdb import Engine
from coclick.ingest.files import LogFile

KEPT_CHARACTERS = 2000


@dataclass(frozen=True)
class Rejected:
    ordinal: int | None  # None for a record that could not be split into cells
    line: int
    reason: str
    record: str


class Reader(ABC):
    header: list[str]

    def __init__(self, engine: Engine, file: LogFile, path: Path) -> None:
        self.engine, self.file, self.path = engine, file, path

    @abstractmethod
    def cells(self, places: Collection[int]) -> str:
        """A query for the records in order, with the header's places as the text columns c0, c1...

        It does not number them, which would hold DuckDB to one thread. Stored in a table, `rowid` does.
        """

    @abstractmethod
    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        """After cells() gave so many records: the malformed ones, and those whose ordinals (from 1) have a reason."""

    def malformed(self) -> dict[int, str]:
        """After cells() was run: what is wrong with each record that has none, by the reader's own number for it."""
        return {}

    def ends_mid_line(self) -> bool:
        return False
