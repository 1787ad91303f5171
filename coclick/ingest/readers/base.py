"""The interface that every reader implements."""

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
    def cells(self, indexes: Collection[int]) -> str:
        """A query for the records in order, with these header indexes as the text columns c0, c1...

        Numbering them would limit DuckDB to one thread. Store them in a table and use `rowid` instead.
        """

    @abstractmethod
    def table(self) -> str:
        """Like cells(), but with every column under its own name, and with the types that the format has."""

    @abstractmethod
    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        """After cells() gave `records` rows: the malformed records, and those whose ordinals (from 1) have a reason."""

    def malformed(self) -> dict[int, str]:
        """After cells() was run: the error of each record that could not be split, by the reader's record number."""
        return {}

    def left_out(self) -> int:
        """How many records a query gave no row for."""
        return 0

    def ends_mid_line(self) -> bool:
        return False
