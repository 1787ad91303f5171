"""The lake: immutable Parquet files by table and day. A partition is replaced by moving its pointer in the ledger."""

import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from coclick.engines.configured import TableEngine
from coclick.engines.duckdb import Engine
from coclick.engines.sql import file_literal
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.catalog import Catalog, catalog_of
from coclick.spec.schemas import LAKE_FORMAT, SCHEMAS, is_ingested
from coclick.storage.forgotten import Forgotten, ForgottenUsers
from coclick.storage.ledger import Ledger
from coclick.storage.locks import require_locks
from coclick.storage.records import Fact, Partition, Record, RetiredFile, now
from coclick.utils import resources
from coclick.utils.checksums import Checksum, is_readable
from coclick.utils.digest import digest
from coclick.utils.mirror import Mirror
from coclick.utils.numbered_ids import is_numbered, number_ids
from coclick.utils.times import UNIX_EPOCH

# As a RetiredFile's time, it marks an upload that is not committed yet. Only clear_drafts() removes those.
UNCOMMITTED = datetime(9000, 1, 1, tzinfo=UTC)


class Lake:
    """A snapshot of the lake as of opening, plus whatever is then committed through this object."""

    def __init__(self, settings: Settings, ledger: Ledger | None = None) -> None:
        self.settings = settings
        self.root = settings.home / "lake"
        self.mirror = Mirror(self.root, settings.storage.lake, read_only=settings._is_dry_run)
        self.ledger = ledger or Ledger(settings)
        # The oldest day that retention has kept, if it has removed any.
        facts = self.ledger.all(Fact, Fact.name == "horizon")
        self.horizon = date.fromisoformat(facts[0].value) if facts else date.min
        self.partitions: dict[str, dict[date, Partition]] = defaultdict(dict, {table: {} for table in SCHEMAS})
        for partition in self.ledger.all(Partition):
            self.partitions[partition.table][partition.day] = partition

    @cached_property
    def catalog(self) -> Catalog:
        return catalog_of(self.settings)

    @cached_property
    def forgotten_users(self) -> ForgottenUsers:
        return ForgottenUsers(self.ledger.all(Forgotten))

    def select(self, table: str, days: Iterable[date] | None = None) -> list[Partition]:
        """The table's existing partitions for the given days, or for all days."""
        stored = self.partitions[table]
        return [stored[day] for day in (sorted(stored) if days is None else days) if day in stored]

    @cached_property
    def damaged(self) -> set[tuple[str, date]]:
        """The partitions with a file that is missing or has changed. An untouched file is not read."""
        stored = self.mirror.stored()
        return {
            (partition.table, partition.day)
            for partition in self._all_partitions()
            if not all(self.root / file in stored or self._is_intact(partition, file) for file in partition.files)
        }

    def remedy(self, table: str, day: date) -> str:
        if table == "quarantine" or not is_ingested(table):
            return "`coclick run` rebuilds them."
        return (
            "`coclick run` reingests them if the logs still have them. Otherwise put those log files back, "
            f"`coclick restore` a backup, or drop the rows with `coclick run --day {day} --reingest --discard-missing`."
        )

    def paths(self, partitions: Iterable[Partition]) -> list[Path]:
        """Local paths, fetched from object storage if necessary. Raises if a file is damaged."""
        files = [(partition, file) for partition in partitions for file in partition.files]
        self.mirror.fetch(self.root / file for _, file in files)
        for partition, file in files:
            if not self._is_intact(partition, file):
                if not (self.mirror.fetch_again(self.root / file) and self._is_intact(partition, file)):
                    remedy = self.remedy(partition.table, partition.day)
                    raise CoclickError(f"The rows in {self.root / file} are missing or damaged. {remedy}")
            elif self.mirror.url and file in partition.checksums:
                Checksum(*partition.checksums[file]).confirm(self.root / file)
        return [self.root / file for _, file in files]

    def confirm_checksums(self) -> None:
        """Give intact copies their originals' modification times, so that the next check reads no file."""
        for partition in self._all_partitions():
            for file, checksum in partition.checksums.items():
                Checksum(*checksum).confirm(self.root / file)

    def _is_intact(self, partition: Partition, file: str) -> bool:
        checksum, path = partition.checksums.get(file), self.root / file
        return Checksum(*checksum).matches(path) if checksum else is_readable(path)

    def _sync(self, paths: list[Path]) -> dict[str, Any]:
        """Flush new files to disk, and return their checksums. The source logs may be gone after a power cut."""
        for path in paths:
            with path.open("rb") as written:
                os.fsync(written.fileno())
        return {path.relative_to(self.root).as_posix(): Checksum.of(path) for path in paths}

    def expose(
        self, engine: TableEngine, table: str, days: Iterable[date] | None = None, view: str | None = None
    ) -> None:
        engine.expose(view or table, table, self.paths(self.select(table, days)))

    def write(self, engine: TableEngine, table: str, day: date, /, *queries: str, **values: Any) -> Partition:
        """Write the queries' rows as a new partition, which stays invisible until it is committed."""
        draft = self._new_draft(table, day)
        values, paths = {**values, "day": day}, []
        try:
            for number, query in enumerate(queries):
                filtered = self.forgotten_users.exclude_from(engine.local, table, query, **values)
                paths += engine.copy(filtered, table, self.root / f"{draft}.{number}.parquet", **values)
            rows, version = self._digest(engine.local, table, paths)
            old = self.partitions[table].get(day)
            if old and old.version == version and all(self._is_intact(old, file) for file in old.files):
                self._remove_draft(draft)
                return Partition(table, day, old.files, rows, version, lineage_digest=version, checksums=old.checksums)
            if self.catalog.numbered(table):
                paths, as_text = self._number_ids(table, paths, draft), paths
                for path in as_text:
                    path.unlink()
        except BaseException:
            self._remove_draft(draft)
            raise
        checksums = self._sync(paths)
        return Partition(table, day, list(checksums), rows, version, lineage_digest=version, checksums=checksums)

    def migrate(self) -> None:
        """From format 1: number the ids of the partitions that have them as text. The caller holds the build lock.

        One that is only in object storage is left until a run fetches it. Readers take both forms.
        """
        for partition in [each for each in self._all_partitions() if self.catalog.numbered(each.table)]:
            paths = [self.root / file for file in partition.files]
            is_readable_here = all(map(Path.exists, paths)) and (partition.table, partition.day) not in self.damaged
            if is_readable_here and not all(map(is_numbered, paths)):
                draft = self._new_draft(partition.table, partition.day)
                checksums = self._sync(self._number_ids(partition.table, paths, draft))
                self.commit([replace(partition, files=list(checksums), checksums=checksums)])

    def _new_draft(self, table: str, day: date) -> str:
        draft = f"{table}/{day}/{uuid.uuid4().hex}"
        for folder in ((self.root / draft).parent, self._draft_marker(draft).parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._draft_marker(draft).touch()
        return draft

    def _number_ids(self, table: str, sources: list[Path], draft: str) -> list[Path]:
        paths = [self.root / f"{draft}.{number}.ids.parquet" for number in range(len(sources))]
        with ThreadPoolExecutor(resources.cores()) as threads:
            list(threads.map(partial(number_ids, columns=self.catalog.numbered(table)), sources, paths))
        return paths

    def _digest(self, engine: Engine, table: str, paths: list[Path]) -> tuple[int, str]:
        """The row count, and a digest independent of row order and engine."""
        stored = f"read_parquet([{', '.join(map(file_literal, paths))}], hive_partitioning = false)"
        # Columns are hashed one by one, because an empty list does not affect the hash of a whole row.
        hashed = "hash(hash(*COLUMNS(*)))"
        rows, checksum = engine.row(f"SELECT count(*), sum({hashed}) FROM (SELECT hash(COLUMNS(*)) FROM {stored})")
        # A declared column may be renamed and keep its values.
        declared = [column for column in self.catalog.schema(table) if column not in SCHEMAS.get(table, ())]
        return rows, digest(rows, checksum, *declared)

    def commit(
        self, partitions: Sequence[Partition], also: Iterable[Record] = (), removed: Iterable[Record] = ()
    ) -> None:
        """Move the pointers, and save or delete the other records, in one transaction."""
        new = [file for partition in partitions for file in partition.files if self._draft_marker(file).exists()]
        # A killed writer's disk may go with it, and its draft markers too.
        if uploads := [RetiredFile(path=file, retired_at=UNCOMMITTED) for file in new if self.mirror.url]:
            self.ledger.save(*uploads)
            self.mirror.upload(self.root / file for file in new)
        retired = [
            RetiredFile(path=file)
            for partition in partitions
            for previous in self.select(partition.table, [partition.day])
            for file in previous.files
            if file not in partition.files
        ]
        lake_format = Fact(name="lake_format", value=str(LAKE_FORMAT))
        self.ledger.save(*partitions, *retired, *also, lake_format, removed=[*removed, *uploads])
        for partition in partitions:
            self.partitions[partition.table][partition.day] = partition
            if new and "damaged" in vars(self) and set(partition.files) <= set(new):
                self.damaged.discard((partition.table, partition.day))
            for file in partition.files:
                self._draft_marker(file).unlink(missing_ok=True)

    def drop(self, partitions: Sequence[Partition], also: Iterable[Record] = ()) -> None:
        """Remove the pointers and save the other records in one transaction."""
        with self.ledger.transaction() as session:
            for record in [*also, *(RetiredFile(path=file) for partition in partitions for file in partition.files)]:
                session.merge(record)
            for partition in partitions:
                session.delete(session.merge(partition))
        for partition in partitions:
            del self.partitions[partition.table][partition.day]
        vars(self).pop("damaged", None)

    def discard(self, partitions: Iterable[Partition]) -> None:
        """Remove the files of partitions that were written but will not be committed."""
        for file in (file for partition in partitions for file in partition.files):
            if self._draft_marker(file).exists():
                self._remove_draft(_draft_of(file))

    def delete_retired_files(self, immediately: bool = False) -> None:
        """Remove replaced files that no reader can still be using, or all of them."""
        self._delete_files(until=now() - timedelta(hours=0 if immediately else self.settings.retention.replaced_hours))

    def _delete_files(self, since: datetime = UNIX_EPOCH, until: datetime = UNCOMMITTED) -> None:
        with self.ledger.transaction() as session:
            for retired in session.query(RetiredFile).where(RetiredFile.retired_at.between(since, until)):
                self.mirror.remove(self.root / retired.path)
                session.delete(retired)

    def clear_drafts(self) -> None:
        """Remove the files that killed writers left behind. The caller holds the ingest and build locks.

        Only marked drafts are removed: after a restore, a file that the ledger lacks may belong to a newer ledger.
        """
        self._delete_files(since=UNCOMMITTED)
        stored = set(map(_draft_of, self.files() | {retired.path for retired in self.ledger.all(RetiredFile)}))
        require_locks(self.settings)
        for marker in (self.root / ".drafts").glob("*"):
            if (draft := marker.name.replace("+", "/")) in stored:
                marker.unlink()
            else:
                self._remove_draft(draft)
        # Another host has deleted these from the bucket.
        for path in self.root.glob("[!.]*/*/*.parquet") if self.settings.is_stateless else ():
            if _draft_of(path.relative_to(self.root).as_posix()) not in stored:
                path.unlink()

    def offload(self, kept: Iterable[Partition]) -> None:
        """Upload the files that object storage lacks, and keep local copies of only these partitions."""
        if self.mirror.url:
            files = {self.root / file for file in self.files()}
            self.mirror.upload(files - self.mirror.stored())
            for path in files - {self.root / file for partition in kept for file in partition.files}:
                path.unlink(missing_ok=True)

    def files(self) -> set[str]:
        return {file for partition in self._all_partitions() for file in partition.files}

    def _all_partitions(self) -> list[Partition]:
        return [partition for by_day in self.partitions.values() for partition in by_day.values()]

    def _draft_marker(self, file: str) -> Path:
        return self.root / ".drafts" / _draft_of(file).replace("/", "+")

    def _remove_draft(self, draft: str) -> None:
        stem = self.root / draft
        for path in stem.parent.glob(f"{stem.name}*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._draft_marker(draft).unlink(missing_ok=True)


def _draft_of(file: str) -> str:
    """The prefix shared by all files of one write."""
    return file.partition(".")[0]
