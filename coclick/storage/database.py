"""The connection to the ledger's database: SQLite in the home, or PostgreSQL. No message here holds a password."""

import re
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import sqlalchemy as sa
from pydantic import SecretStr
from pydantic_core import to_json

from coclick.errors import CoclickError, Unavailable
from coclick.settings import Settings


def open_database(settings: Settings) -> sa.Engine:
    return _engine(ledger_url(settings))


def ledger_url(settings: Settings) -> sa.URL:
    if settings.database:
        return postgres_url(settings.database, "database")
    return sa.URL.create("sqlite", database=str(settings.home / "ledger.db"))


@lru_cache(maxsize=8)
def _engine(url: sa.URL) -> sa.Engine:
    """Cached to reuse compiled statements. It keeps no connection open."""
    options: dict[str, Any] = {"connect_args": {"timeout": 60}}
    if url.get_backend_name() == "postgresql":
        # PostgreSQL's JSON has no NaN, but a diverged model's metrics contain some.
        options = {"json_serializer": lambda value: to_json(value, inf_nan_mode="null").decode()}
    engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)

    @sa.event.listens_for(engine, "handle_error")
    def explain(context: sa.engine.ExceptionContext) -> None:
        error = context.sqlalchemy_exception
        if isinstance(error, sa.exc.OperationalError | sa.exc.ProgrammingError) or type(error) is sa.exc.DatabaseError:
            _raise_unavailable(engine, context.original_exception)

    return engine


def copy_sqlite(source: Path, target: Path) -> None:
    """Take a consistent snapshot, even while other processes write."""
    try:
        with closing(sqlite3.connect(source, timeout=60)) as original, closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
    except sqlite3.DatabaseError as error:
        raise Unavailable(
            f"{source} cannot be copied: {error}. If it is damaged, `coclick restore` a backup."
        ) from None


def describe_database(engine: sa.Engine) -> str:
    return describe_url(engine.url)


def describe_url(url: sa.URL) -> str:
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    if url.get_backend_name() == "postgresql":
        return f"PostgreSQL at {url.host or 'localhost'}:{url.port or 5432}/{url.database or url.username}"
    return f"{url.get_backend_name()} at {url.host or ''}/{url.database or ''}"


def parse_url(secret: SecretStr, setting: str, backend: str | None = None) -> sa.URL:
    text = secret.get_secret_value()
    try:
        url = sa.make_url(re.sub("^postgres(?!ql)", "postgresql", text))
    except sa.exc.ArgumentError, ValueError:
        url = None
    # With a second @, part of the password would be parsed as the host and printed in errors.
    if not url or backend not in (None, url.get_backend_name()) or text.split(":", 2)[-1].count("@") > 1:
        raise CoclickError(
            f"The `{setting}` setting must be {backend or 'DIALECT'}://USER:PASSWORD@HOST:PORT/NAME. "
            "Write @ in a password as %40."
        )
    if url.get_backend_name() != "postgresql":
        return url
    return url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})


def postgres_url(secret: SecretStr, setting: str) -> sa.URL:
    return parse_url(secret, setting, "postgresql")


def _raise_unavailable(engine: sa.Engine, error: BaseException) -> NoReturn:
    cause = str(error).partition("\n")[0].rstrip(".")
    remedy = (
        "Check its disk or, if it is damaged, `coclick restore` a backup"
        if engine.name == "sqlite"
        else "Check the server and the `database` setting"
    )
    raise Unavailable(f"The ledger in {describe_database(engine)} cannot be used: {cause}. {remedy}, and run again.")
