"""The ledger: the lake's partitions, their check results, and the models and releases built from them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.schemas import LAKE_FORMAT
from coclick.storage.advisory_locks import current_session
from coclick.storage.database import copy_sqlite, describe_database, open_database
from coclick.storage.ledger_owner import LedgerOwner
from coclick.storage.locks import exclusive
from coclick.storage.records import Fact, Record
from coclick.utils.object_storage import list_objects
from coclick.utils.progress import log
from coclick.utils.scratch import scratch_folder

LEDGER_FILE = "ledger.db"
MIGRATIONS = Path(__file__).with_name("migrations")

# An arbitrary id for the PostgreSQL advisory lock that is held while a ledger is migrated or claimed.
SETUP_LOCK = 0xC0C11C
# The fact that lets any folder with these buckets in its settings use the ledger.
BUCKETS = "buckets"


def require_ledger(settings: Settings) -> None:
    """For commands that would otherwise create an empty ledger."""
    if (
        not settings.database
        and not LedgerOwner(settings).file.exists()
        and not _has_content(settings.home / LEDGER_FILE)
    ):
        require_unused(settings)
        raise CoclickError(f"{settings.home} has no ledger yet. Run `coclick run`.")


def require_unused(settings: Settings) -> None:
    """Only the ledger identifies the lake's files, so a new ledger would orphan them all."""
    if any(settings.home.glob("lake/*/*/*")) or any(settings.home.glob("releases/generations/*")):
        raise CoclickError(
            f"{settings.home} has a lake or releases, but its {LEDGER_FILE} is missing or empty. `coclick restore` a "
            "backup. To start again from the logs, remove lake/, releases/ and online.db."
        )


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _set_fact(connection: sa.Connection, name: str, value: str) -> None:
    connection.execute(sa.delete(Fact).where(Fact.name == name))
    connection.execute(sa.insert(Fact).values(name=name, value=value))


class Ledger:
    def __init__(self, settings: Settings, take_over: bool = False) -> None:
        """`take_over` makes this home the database's owner, and copies its SQLite ledger there if it has one."""
        self.settings, self.owner = settings, LedgerOwner(settings)
        if not settings.database and self.owner.file.exists():
            raise CoclickError(
                f"The ledger of {settings.home} is in PostgreSQL, and `database` is not set. "
                "Set it in coclick.toml, or as COCLICK_DATABASE."
            )
        if not settings.database and not _has_content(self._local_file):
            require_unused(settings)
        self.engine = open_database(settings)
        self._migrate()
        if take_over and settings.database:
            self._take_over()
        facts = {fact.name: fact.value for fact in self.all(Fact)}
        self._is_unclaimed = bool(settings.database) and not self._admits_any_folder(facts)
        # An empty database is claimed by the first write, so that merely reading it claims nothing.
        if self._is_unclaimed and (facts or self.owner.file.exists() or self._local_file.exists()):
            self._claim()
            facts = {fact.name: fact.value for fact in self.all(Fact)}
        self._check_facts(facts)

    def all[R: Record](self, record_type: type[R], *conditions: sa.ColumnElement[bool]) -> list[R]:
        with Session(self.engine) as session:
            return list(session.scalars(sa.select(record_type).where(*conditions)))

    def save(self, *records: Record, removed: Iterable[Record] = ()) -> None:
        """Delete some records, and then insert or replace others, in one transaction."""
        with self.transaction() as session:
            for record in removed:
                session.delete(session.merge(record))
                session.flush()
            for record in records:
                session.merge(record)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        if self._is_unclaimed:
            self._claim()
        locks = current_session(self.engine)
        with Session(locks.connection if locks else self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    @property
    def is_shared(self) -> bool:
        """Whether the buckets in the settings are known to hold all of the home's files."""
        return bool(self.all(Fact, Fact.name == BUCKETS, Fact.value == self._buckets))

    def mark_shared(self) -> None:
        self.save(Fact(name=BUCKETS, value=self._buckets))

    @property
    def _buckets(self) -> str:
        storage = self.settings.storage
        return f"{storage.lake} and {storage.releases}" if self.settings.is_stateless else "this home's folder"

    def copy_into(self, target: sa.Connection) -> None:
        """Copy a consistent snapshot of all records into an empty ledger."""
        with self.engine.connect() as source:
            if self.settings.database:
                source.execution_options(isolation_level="REPEATABLE READ")
            else:
                source.exec_driver_sql("BEGIN")
            for table in Record.metadata.sorted_tables:
                if rows := [dict(row) for row in source.execute(table.select()).mappings()]:
                    target.execute(table.insert(), rows)

    @property
    def _local_file(self) -> Path:
        return self.settings.home / LEDGER_FILE

    def _admits_any_folder(self, facts: dict[str, str]) -> bool:
        """A folder with a SQLite ledger is a restored backup, or another home."""
        return self.settings.is_stateless and facts.get(BUCKETS) == self._buckets and not self._local_file.exists()

    @contextmanager
    def _setup_transaction(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            # Python's SQLite driver opens no transaction for DDL, and a killed migration must leave nothing.
            lock = f"SELECT pg_advisory_xact_lock({SETUP_LOCK})" if self.settings.database else "BEGIN IMMEDIATE"
            connection.exec_driver_sql(lock)
            yield connection

    def _migrate(self) -> None:
        # A server's database may hold another program's alembic_version.
        table = "coclick_version" if self.settings.database else "alembic_version"
        # Alembic is slow to import, so it is called only when the ledger is behind. Revisions are 0001, 0002...
        newest = max(file.name[:4] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.engine.connect() as connection:
            versioned = sa.inspect(connection).has_table(table)
            revision = connection.scalar(sa.text(f"SELECT version_num FROM {table}")) if versioned else None
        if revision == newest:
            return
        if revision and revision > newest:
            raise CoclickError(
                f"The ledger in {describe_database(self.engine)} was written by a newer Coclick. Upgrade Coclick."
            )

        from alembic import command
        from alembic.config import Config

        with exclusive(self.settings, "migration"), self._setup_transaction() as connection:
            config = Config(attributes={"connection": connection, "version_table": table, "home": self.settings.home})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    def _claim(self) -> None:
        """Verify that this home owns the database. An empty one is claimed, and receives the SQLite ledger."""
        with exclusive(self.settings, "claim"):
            with self._setup_transaction() as connection:
                facts = {fact.name: fact.value for fact in connection.execute(sa.select(Fact))}
                if not (owner := facts.get("home")):
                    owner = self._claim_unowned(connection, is_empty=not facts)
            if not self._admits_any_folder(facts):
                self.owner.verify(owner, describe_database(self.engine), facts.get(BUCKETS))
                if facts.get(BUCKETS, "") not in ("", self._buckets):
                    with self._setup_transaction() as connection:
                        _set_fact(connection, BUCKETS, "")  # other folders must stop using the old ones
            if self._local_file.exists():
                self._local_file.replace(self._local_file.with_name("ledger.db.moved"))
        self._is_unclaimed = False

    def _take_over(self) -> None:
        with exclusive(self.settings, "claim"), self._setup_transaction() as connection:
            if self._local_file.exists():
                for table in Record.metadata.sorted_tables:
                    connection.execute(table.delete())
                self._copy_local_into(connection)
            elif not self.owner.file.exists() and not any(self.settings.home.glob("lake/*/*/*")):
                if not (self.settings.is_stateless and list_objects(str(self.settings.storage.lake))):
                    return  # a home with no data must not take another home's ledger
                _set_fact(connection, BUCKETS, self._buckets)
            self._record_owner(connection)

    def _copy_local_into(self, connection: sa.Connection) -> None:
        with scratch_folder(self.settings.home) as folder:
            copy_sqlite(self._local_file, folder / LEDGER_FILE)
            Ledger(self.settings.in_folder(folder)).copy_into(connection)
        _set_fact(connection, BUCKETS, "")
        log.info("Moving the ledger from %s to %s", self._local_file, describe_database(self.engine))

    def _claim_unowned(self, connection: sa.Connection, is_empty: bool) -> str:
        if is_empty == self.owner.file.exists():
            contents = "no ledger, though this home has one elsewhere" if is_empty else "the ledger of another home"
            raise CoclickError(f"{describe_database(self.engine)} holds {contents}. Fix the `database` setting.")
        if is_empty and self._local_file.exists():
            self._copy_local_into(connection)
        elif is_empty and self.settings.is_stateless:
            _set_fact(connection, BUCKETS, self._buckets)
        return self._record_owner(connection)

    def _record_owner(self, connection: sa.Connection) -> str:
        owner = self.owner.describe_for_claim()
        _set_fact(connection, "home", owner)
        return owner

    def _check_facts(self, facts: dict[str, str]) -> None:
        settings = self.settings
        if int(facts.get("lake_format", LAKE_FORMAT)) > LAKE_FORMAT:
            raise CoclickError(f"The lake in {settings.home} was written by a newer Coclick. Upgrade Coclick.")
        if facts.get("timezone", settings.timezone.key) != settings.timezone.key:
            raise CoclickError(
                f"The lake's days are in {facts['timezone']}, but timezone is now {settings.timezone.key}. "
                "Set it back, or start a new home for the new zone."
            )
