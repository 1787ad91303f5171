"""The ledger: what the lake holds, how it was judged, and which models and releases came of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.locks import exclusive
from coclick.storage.records import Fact, Record
from coclick.storage.schemas import LAKE_FORMAT

R = TypeVar("R", bound=Record)

MIGRATIONS = Path(__file__).with_name("migrations")


class Ledger:
    def __init__(self, settings: Settings) -> None:
        url = sa.URL.create("sqlite", database=str(settings.home / "ledger.db"))
        self.engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": 60})
        self._migrate(settings)
        self._check_facts(settings)

    def all(self, kind: type[R], *conditions: sa.ColumnElement[bool]) -> list[R]:
        with Session(self.engine) as session:
            return list(session.scalars(sa.select(kind).where(*conditions)))

    def save(self, *records: Record) -> None:
        """Insert or replace the records, all or none."""
        with self.transaction() as session:
            for record in records:
                session.merge(record)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def _migrate(self, settings: Settings) -> None:
        # Alembic is slow to import, so it is called only when the ledger is behind. Revisions are 0001, 0002...
        newest = max(file.name[:4] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.engine.connect() as connection:
            versioned = sa.inspect(connection).has_table("alembic_version")
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version")) if versioned else None
        if found == newest:
            return
        if found and found > newest:
            raise CoclickError(f"The ledger in {settings.home} was written by a newer Coclick. Upgrade Coclick.")

        from alembic import command
        from alembic.config import Config

        with exclusive(settings, "migration"), self.engine.begin() as connection:
            # Python's SQLite driver opens no transaction for DDL, and a killed migration must leave nothing.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    def _check_facts(self, settings: Settings) -> None:
        facts = {fact.name: fact.value for fact in self.all(Fact)}
        if int(facts.get("lake_format", LAKE_FORMAT)) > LAKE_FORMAT:
            raise CoclickError(f"The lake in {settings.home} was written by a newer Coclick. Upgrade Coclick.")
        if facts.get("timezone", settings.timezone.key) != settings.timezone.key:
            raise CoclickError(
                f"The lake's days were cut in {facts['timezone']}, but timezone is now {settings.timezone.key}. "
                "Set it back, or start a new home for the new zone."
            )
