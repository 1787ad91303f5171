"""Filters forgotten users out of everything that is written. Only digests of their ids are kept."""

import json
import re
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa
from sqlalchemy.orm import Mapped, mapped_column

from coclick.engines.duckdb import Engine
from coclick.storage.records import Record, now
from coclick.utils.digest import user_digest

LOGS_WITH_USERS = ("clicks", "page_views", "users")
ERASED = "(erased: it named a forgotten user)"
# Where an id could begin in a line of a log: anywhere but inside a word.
WORD_STARTS = re.compile(r"(?<![^\W_])")


class Forgotten(Record):
    """One way that a forgotten user's id is spelled in a log."""

    __tablename__ = "forgotten"

    digest: Mapped[str] = mapped_column(primary_key=True)
    length: Mapped[int]
    forgotten_at: Mapped[datetime] = mapped_column(default_factory=now)

    @classmethod
    def spellings(cls, user: str) -> list[Forgotten]:
        texts = {user, json.dumps(user)[1:-1], json.dumps(user, ensure_ascii=False)[1:-1], user.replace('"', '""')}
        return [cls(digest=user_digest(text), length=len(text)) for text in texts]


class ForgottenUsers:
    def __init__(self, forgotten: Iterable[Forgotten]) -> None:
        lengths = {spelling.digest: spelling.length for spelling in forgotten}
        self.digests, self.lengths = set(lengths), set(lengths.values())

    def has(self, user: str) -> bool:
        return user_digest(user) in self.digests

    def is_named_in(self, text: str) -> bool:
        starts = [match.start() for match in WORD_STARTS.finditer(text)]
        return any(
            self.has(text[start : start + length])
            for start in starts
            for length in self.lengths
            if not text[start + length : start + length + 1].isalnum()
        )

    def register(self, engine: Engine) -> None:
        engine.register("forgotten", pa.table({"digest": sorted(self.digests)}))

    def exclude_from(self, engine: Engine, table: str, query: str, **values: object) -> str:
        """Wrap a table's query so that it leaves out the rows of forgotten users."""
        if self.digests and table == "quarantine":
            # An unparsed row has no user_id, so its raw text is searched. Its file and line number are kept.
            records = engine.rows(f"SELECT DISTINCT record FROM ({query}) WHERE record IS NOT NULL", **values)
            named = [record for (record,) in records if self.is_named_in(record)]
            engine.register("named", pa.table({"record": pa.array(named, pa.string())}))
            erased = f"CASE WHEN record IN (FROM named) THEN '{ERASED}' ELSE record END"
            return f"SELECT DISTINCT * REPLACE ({erased} AS record) FROM ({query}) ORDER BY file, line"
        if self.digests and (table in LOGS_WITH_USERS or table.startswith("log_")):
            self.register(engine)
            return f"FROM ({query}) WHERE user_id IS NULL OR sha256(user_id) NOT IN (FROM forgotten)"
        return query  # every other table is derived from these
