"""A file's rows, with the values in its Hive partition folders as further columns."""

from collections.abc import Collection, Iterator

from coclick.ingest.columns import column_index
from coclick.ingest.files import date_in
from coclick.ingest.readers.base import Reader, Rejected
from coclick.spec.queries import identifier, literal
from coclick.spec.schemas import ATTRIBUTE_LOGS


def with_folder_columns(reader: Reader) -> Reader:
    """A file's own column wins. For attributes, a folder with a date says when they were exported, and is no column."""
    columns = {}
    for name, value in reader.file.folder_columns.items():
        is_date = date_in(value or "") or name.lower() in ("year", "month", "day", "hour")
        if column_index(name, reader.header) is None and not (is_date and reader.file.log in ATTRIBUTE_LOGS):
            columns[name] = value
    return WithFolderColumns(reader, columns) if columns and reader.header else reader


class WithFolderColumns(Reader):
    def __init__(self, inner: Reader, columns: dict[str, str | None]) -> None:
        super().__init__(inner.engine, inner.file, inner.path)
        self.inner, self.header = inner, [*inner.header, *columns]
        self.values = {name: "NULL::VARCHAR" if value is None else literal(value) for name, value in columns.items()}

    def cells(self, indexes: Collection[int]) -> str:
        own = [index for index in indexes if index < len(self.inner.header)]
        texts = [f"c{index}" if index in own else f"{self.values[self.header[index]]} AS c{index}" for index in indexes]
        return f"SELECT {', '.join(texts)} FROM ({self.inner.cells(own or [0])})"

    def table(self) -> str:
        columns = ", ".join(f"{value} AS {identifier(name)}" for name, value in self.values.items())
        return f"SELECT *, {columns} FROM ({self.inner.table()})"

    def rejected(self, reasons: dict[int, str], records: int) -> Iterator[Rejected]:
        return self.inner.rejected(reasons, records)

    def malformed(self) -> dict[int, str]:
        return self.inner.malformed()

    def ends_mid_line(self) -> bool:
        return self.inner.ends_mid_line()
