"""CSV, TSV and other delimited text."""

import csv
import itertools
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

from coclick.engines.duckdb import Engine
from coclick.engines.sql import file_literal
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import section_of
from coclick.ingest.readers.base import KEPT_CHARACTERS, Reader, Rejected
from coclick.ingest.readers.text import lacks_line_end, lines_with, pick_lines
from coclick.settings.logs import Log
from coclick.spec.limits import HEADER_WITHIN_LINES, MAX_LINE_BYTES
from coclick.spec.queries import identifier, literal
from coclick.utils.progress import pluralize

SEPARATORS = ",\t;|\x01"
BUFFER_BYTES = 96_000_000
SAMPLED_LINES = 100
DEFAULTS = Log()

# Gives the columns that it recognises in a possible header.
type Known = Callable[[Sequence[str]], Sized]
# A record's ordinal (None if it is malformed), DuckDB's number for it, its first line, and its text.
type Record = tuple[int | None, int, int, str]


class Delimited(Reader):
    def __init__(self, engine: Engine, file: LogFile, path: Path, known: Known, settings: Log = DEFAULTS) -> None:
        super().__init__(engine, file, path)
        with path.open(encoding="utf-8") as text:
            lines = [text.readline(MAX_LINE_BYTES // HEADER_WITHIN_LINES) for _ in range(HEADER_WITHIN_LINES)]
        if "\0" in lines[0]:
            raise UnicodeError  # UTF-16 without a byte-order mark
        self.quote = self.escape = '"' if settings.quotes else ""
        options = [
            (number, separator, next(self._split([line], separator, self.escape)))
            for number, line in enumerate(lines, 1)
            for separator in SEPARATORS
            if line.strip() and (separator in line or separator == ",")
        ]
        if settings.header and options:
            _, self.separator, cells = max(options, key=lambda option: (-option[0], option[1] == "\t", len(option[2])))
            self.header_line, self.header = 0, self._named(len(cells), settings.header)
        else:
            # The header is the line that names most of the log's columns; a title may come before it.
            self.header_line, self.separator, self.header = max(
                options, key=lambda option: (len(known(option[2])), len(option[2])), default=(0, ",", [])
            )
        if self.quote and (escaped := lines_with(path, b'\\"', SAMPLED_LINES)):
            # Spark and MySQL write a quote within a cell as \", where the standard doubles it.
            self.escape = max('"\\', key=lambda escape: sum(self._fits(line, escape) for line in escaped))

    def _split(self, lines: Iterable[str], separator: str, escape: str, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        escapechar = None if escape == self.quote else escape
        return csv.reader(
            lines, delimiter=separator, skipinitialspace=True, quoting=quoting, escapechar=escapechar, strict=strict
        )

    def _fits(self, line: str, escape: str) -> bool:
        try:
            return len(next(self._split([line], self.separator, escape, strict=True))) == len(self.header)
        except csv.Error:
            return False

    def _named(self, count: int, numbers: dict[str, int]) -> list[str]:
        if count < max(numbers.values()):
            cause = f"its first row has {pluralize(count, 'cell')}, and `header` names column {max(numbers.values())}"
            raise self.file.unreadable(cause, f"Fix {section_of(self.file.log)}.header")
        names = {number: name for name, number in numbers.items()}
        return [names.get(number, f"column{number}") for number in range(1, count + 1)]

    def table(self) -> str:
        named = [
            f"nullif(cell(c{n}), '\\N') AS {identifier(name.strip() or f'column{n + 1}')}"
            for n, name in enumerate(self.header)
        ]
        return f"SELECT {', '.join(named)} FROM ({self.cells(range(len(self.header)))})"

    def cells(self, indexes: Collection[int]) -> str:
        self.engine.run("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        columns = {f"c{index}": "VARCHAR" for index in range(len(self.header))}
        # Each thread takes a quarter of a buffer, and rows are stored quickest when that fills a row group.
        buffer = max(4 * MAX_LINE_BYTES, min(BUFFER_BYTES, self.engine.memory_bytes // 8))
        buffer -= buffer % 16  # DuckDB splits it in 16, and silently loses a row that begins in the remainder
        return f"""
            FROM read_csv(
                {file_literal(self.path)}, auto_detect = false, header = false, skip = {self.header_line},
                delim = {literal(self.separator)}, quote = '{self.quote}', escape = '{self.escape}',
                columns = {columns}, max_line_size = {MAX_LINE_BYTES}, buffer_size = {buffer},
                compression = 'none', hive_partitioning = false, store_rejects = true
            )"""

    def ends_mid_line(self) -> bool:
        return lacks_line_end(self.path)

    def malformed(self) -> dict[int, str]:
        return dict(self.engine.rows("SELECT line, lower(min(error_type)::VARCHAR) FROM reject_errors GROUP BY 1"))

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        malformed = self.malformed()
        if not malformed and not reasons:
            return
        # DuckDB numbers records, not lines, and only those that it rejects. A second pass finds the true lines.
        wanted = sorted(reasons), sorted(malformed)
        for ordinal, number, line, record in self._by_counting(*wanted, records) or self._by_parsing(*wanted):
            if ordinal:
                yield Rejected(ordinal, line, reasons[ordinal], record[:KEPT_CHARACTERS])
            elif "\n" in record and malformed[number] in ("unquoted value", "line size over maximum"):
                raise self.file.unreadable(f"a quote that opens on line {line} is not closed where it should be")
            elif record.strip(self.separator + ' "'):
                yield Rejected(None, line, f"malformed row: {malformed[number]}", record[:KEPT_CHARACTERS])

    def _by_counting(self, ordinals: list[int], malformed: list[int], records: int) -> list[Record] | None:
        """The fast way to locate records. None if a line is empty or a cell has a line break."""
        valid_before = [line - self.header_line - 1 - index for index, line in enumerate(malformed)]
        wanted: dict[int, int | None] = dict.fromkeys(malformed)
        wanted |= {self.header_line + ordinal + bisect_left(valid_before, ordinal): ordinal for ordinal in ordinals}
        texts, lines = pick_lines(self.path, sorted(wanted))
        if lines != self.header_line + records + len(malformed):
            return None
        return [(wanted[line], line, line, text) for line, text in texts.items()]

    def _by_parsing(self, ordinals: list[int], malformed: list[int]) -> Iterator[Record]:
        """The slow way to locate records, which works on any file."""
        csv.field_size_limit(2**31 - 1)
        invalid, unsplit, ordinal = set(ordinals), set(malformed), 0
        with self.path.open(encoding="utf-8") as text:
            parsed, copied = itertools.tee(itertools.islice(text, self.header_line, None))
            records, read = self._split(parsed, self.separator, self.escape), 0
            for number, _ in enumerate(records, self.header_line + 1):
                record = "".join(itertools.islice(copied, records.line_num - read)).removesuffix("\n")
                line, read = self.header_line + read + 1, records.line_num
                if number in unsplit:
                    unsplit.remove(number)
                    yield None, number, line, record
                elif (record or len(self.header) == 1) and (ordinal := ordinal + 1) in invalid:
                    invalid.remove(ordinal)
                    yield ordinal, number, line, record
                if not invalid and not unsplit:
                    return
