"""Reading a file of user ids: one per line, or a table with the logs' user id column."""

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
    """Any unreadable row fails the whole file, because a misread id would leave its user stored."""
    names = ["user_id", *(Columns(settings, log).source_names["user_id"] for log in LOGS_WITH_USERS)]

    def id_columns(header: Sequence[str]) -> list[int]:
        return [index for name in names if (index := column_index(name, header)) is not None]

    file = LogFile.at(path, path.parent, "users")
    with connect(settings) as engine, reporting_errors(file, settings.logs.encoding):
        define_parsers(engine, settings)
        reader = open_file(engine, file, settings.logs.encoding, id_columns)
        (index, *_) = id_columns(reader.header) or [_read_as_headerless(reader)]
        cells = engine.rows(f"SELECT cell(c{index}) FROM ({reader.cells([index])})")
        for rejected in reader.rejected({}, len(cells)):
            raise file.unreadable(f"line {rejected.line} is a {rejected.reason}", "Fix it")
    return [user for (user,) in cells if user]


def _read_as_headerless(reader: Reader) -> int:
    if not isinstance(reader, Delimited) or len(reader.header) > 1:
        raise reader.file.unreadable("it has no column user_id", "Add that header, or put only one id on each line")
    reader.header_line, reader.header = 0, ["user_id"]
    return 0
