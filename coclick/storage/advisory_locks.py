"""Locks in PostgreSQL, which frees them when their holder's session ends.

A thread holds all its locks in one session, and writes the ledger through it. So it commits nothing once they are lost.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from coclick.errors import Unavailable
from coclick.storage.database import describe_database
from coclick.utils.digest import digest

# The server notices within a minute that a holder's host has gone, and otherwise lets it wait and work for any time.
SESSION_SETTINGS = """
    SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
        ('tcp_keepalives_idle', '20'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
        ('idle_session_timeout', '0'), ('statement_timeout', '0'), ('lock_timeout', '0')
    ) AS wanted (name, value) USING (name)"""


class LockSession:
    def __init__(self, engine: sa.Engine) -> None:
        self._connection, self.users = engine.connect(), 0
        self.run(SESSION_SETTINGS)

    @property
    def connection(self) -> sa.Connection:
        # SQLAlchemy would connect again, without the locks.
        if self._connection.invalidated:
            raise Unavailable(
                f"This step lost its lock in {describe_database(self._connection.engine)}, and stopped. Run it again."
            )
        return self._connection

    def run(self, query: str) -> object:
        if (connection := self.connection).in_transaction():
            return connection.scalar(sa.text(query))
        with connection.begin():
            return connection.scalar(sa.text(query))

    def call(self, function: str, work: str) -> object:
        """One of PostgreSQL's advisory lock functions, on the lock of this work."""
        return self.run(f"SELECT {function}({int(digest('coclick', work)[:15], 16)})")

    def release(self, work: str, is_shared: bool = False) -> None:
        with suppress(Unavailable):  # the session has ended, and its locks with it
            self.call("pg_advisory_unlock" + "_shared" * is_shared, work)

    def close(self) -> None:
        self._connection.close()


class _Sessions(threading.local):
    def __init__(self) -> None:
        self.by_engine: dict[sa.Engine, LockSession] = {}


_sessions = _Sessions()


def current_session(engine: sa.Engine) -> LockSession | None:
    return _sessions.by_engine.get(engine)


@contextmanager
def lock_session(engine: sa.Engine) -> Iterator[LockSession]:
    session = _sessions.by_engine[engine] = current_session(engine) or LockSession(engine)
    session.users += 1
    try:
        yield session
    finally:
        session.users -= 1
        if not session.users:
            _sessions.by_engine.pop(engine).close()
