"""A file of users' ids: one on each line, or a table with the logs' column for them."""

from collections.abc import Sequence
from pathlib import Path

from coclick.engines.duckdb import connect
from coclick.ingest.columns import Columns, column_index
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.readers import Reader, open_file, reporting_errors
from coclick.ingest.readers.delimited import Delimited
from coclick.settings import Settings
from coclick.storage.forgotten import LOGS_WITH_USERS


def users_in(settings: Settings, path: Path) -> list[str]:
    """An id that was misread would leave its user stored, so a row that cannot be read stops all."""
    names = ["user_id", *(Columns(settings, log).spelled["user_id"] for log in LOGS_WITH_USERS)]

    def places(header: Sequence[str]) -> list[int]:
        return [place for name in names if (place := column_index(name, header)) is not None]

    file = LogFile.at(path, path.parent, "users")
    with connect(settings) as engine, reporting_errors(file, settings.logs.encoding):
        define_parsers(engine, settings)
        reader = open_file(engine, file, settings.logs.encoding, places)
        (place, *_) = places(reader.header) or [_without_header(reader)]
        cells = engine.rows(f"SELECT cell(c{place}) FROM ({reader.cells([place])})")
        for rejected in reader.rejected({}, len(cells)):
            raise file.unreadable(f"line {rejected.line} is a {rejected.reason}", "Fix it")
    return [user for (user,) in cells if user]


def _without_header(reader: Reader) -> int:
    if not isinstance(reader, Delimited) or len(reader.header) > 1:
        raise reader.file.unreadable("it has no column user_id", "Name one so, or leave only an id on each line")
    reader.header_line, reader.header = 0, ["user_id"]
    return 0
