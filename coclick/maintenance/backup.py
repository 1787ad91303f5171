"""Backup and restore. A backup is a folder with the ledger, the files it references, and their checksums."""

import json
import shutil
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from coclick.errors import CoclickError, Unavailable
from coclick.ingest.columns import LAYOUTS
from coclick.maintenance.adoption import adopt
from coclick.maintenance.user_deletion import LOCKS
from coclick.online import open_store
from coclick.release import ownership
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manager import is_restorable
from coclick.release.state import ReleaseState
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.database import copy_sqlite
from coclick.storage.forgotten import Forgotten
from coclick.storage.home_files import home_files
from coclick.storage.home_location import HomeLocation
from coclick.storage.lake import Lake
from coclick.storage.ledger import LEDGER_FILE, Ledger, require_ledger
from coclick.storage.locks import exclusive
from coclick.storage.records import Delivery, TrainingRun, now
from coclick.utils.checksums import Checksum
from coclick.utils.files import atomic_write, write_file
from coclick.utils.progress import log, track
from coclick.utils.scratch import scratch_folder
from coclick.utils.urls import without_password

MANIFEST, EVENTS = "backup.json", "events.db"
BACKUP_FORMAT = 1
# Request logs and experiment results cannot be rebuilt.
IRREPLACEABLE_FOLDERS = ("served", "experiments")


class Manifest(BaseModel):
    format: int = BACKUP_FORMAT
    made_at: datetime
    place: HomeLocation
    files: dict[str, Checksum]


def backup(settings: Settings, destination: Path) -> Manifest:
    destination = destination.expanduser().resolve()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise CoclickError(f"{destination} is not empty. Name a new folder for the backup.")
    require_ledger(settings)
    with scratch_folder(settings.home) as links:
        # Files are only deleted under these locks. Hard links outlive deletion, so copying needs no lock.
        with exclusive(settings, "audit"), exclusive(settings, "build"), exclusive(settings, "release"):
            expected = _link_files(settings, links)
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = {}
        for path in track([path for path in links.rglob("[!.]*") if path.is_file()], "Copying"):
            name = path.relative_to(links).as_posix()
            files[name] = _copy(path, destination / name)
            if name in expected and expected[name].digest != files[name].digest:
                shutil.rmtree(destination)
                raise CoclickError(
                    f"{settings.home / name} is damaged. Delete it, run `coclick run`, and back up again."
                )
    # Written last, so that it marks the backup as complete.
    manifest = Manifest(made_at=now(), place=HomeLocation.of_folder(settings.home), files=files)
    write_file(destination / MANIFEST, manifest.model_dump_json(indent=1).encode())
    return manifest


def _link_files(settings: Settings, folder: Path) -> dict[str, Checksum]:
    """Hard-link the files to back up into `folder`, and return their recorded checksums."""
    home, artifacts, snapshot = settings.home, ArtifactStore(settings), Ledger(settings.in_folder(folder))
    with snapshot.engine.begin() as target:
        Ledger(settings).copy_into(target)
    with snapshot.transaction() as session:
        session.query(TrainingRun).where(TrainingRun.state.in_(["trained", "passed"])).delete()
    # List files from the ledger snapshot, because an ingest may have committed more since.
    lake = Lake(settings, snapshot)
    partitions = [partition for table in lake.partitions for partition in lake.select(table)]
    edited = [home / SETTINGS_FILE, *filter(Path.is_file, settings.features_path.rglob("[!.]*"))]
    paths = [*edited, *lake.paths(partitions)]
    expected = {
        f"lake/{name}": Checksum(*fields) for partition in partitions for name, fields in partition.checksums.items()
    }

    state = ReleaseState.read(snapshot, open_store(settings))
    for release in state.history:
        if release == state.history[-1] or is_restorable(release, state, artifacts):
            artifacts.fetch(path for part in artifacts.parts(release) for path in artifacts.stored(part))
            paths += [
                path
                for part in artifacts.parts(release)
                for path in artifacts.files_of(artifacts.require(release, part))
            ]
            expected |= {f"releases/{name}": checksum for name, checksum in release.files.items()}
    paths += [path for name in IRREPLACEABLE_FOLDERS for path in home_files(settings).pull(home / name)]
    for path in set(paths):
        (link := folder / path.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        # An editor may change a file in place, and so its links too.
        shutil.copy2(path, link) if path in edited else link.hardlink_to(path.resolve())
    _remove_source_passwords(settings, folder / SETTINGS_FILE)
    if (home / EVENTS).exists():
        copy_sqlite(home / EVENTS, folder / EVENTS)
    shutil.rmtree(folder / "locks", ignore_errors=True)
    return expected


def _remove_source_passwords(settings: Settings, copy: Path) -> None:
    """Those of the databases that logs are read from, which are not Coclick's own."""
    text, logs = copy.read_bytes(), [*map(settings.logs.of, LAYOUTS), *settings.outcomes.values()]
    for secret in [settings.logs.database, *(each.database for each in logs)]:
        if secret and secret != settings.database:
            url = secret.get_secret_value().encode()
            text = text.replace(url, without_password(url.decode()).encode())
    copy.write_bytes(text)


def restore(source: Path, home: Path) -> bool:
    """Restore into the original home or a new folder, and republish. Return False if it must adopt its store first."""
    source, home = source.expanduser().resolve(), home.expanduser().resolve()
    manifest = _verify_backup(source)
    home.mkdir(parents=True, exist_ok=True)
    if not (home / SETTINGS_FILE).exists():
        _copy(source / SETTINGS_FILE, home / SETTINGS_FILE)
    settings = Settings.load(home)
    # Like its settings, a home's own SQL features are newer than the backup's.
    has_features = settings.features_path.exists()
    with ExitStack() as locks, scratch_folder(settings.home) as draft:
        for lock in [*LOCKS, "release"]:
            locks.enter_context(exclusive(settings, lock))
        _copy(source / LEDGER_FILE, draft / LEDGER_FILE)
        restored = Ledger(settings.in_folder(draft))
        _carry_over_deletions(settings, restored)
        # Nothing is deleted, so servers keep serving their loaded release.
        for name, checksum in track(list(manifest.files.items()), "Restoring"):
            is_preserved = name in (SETTINGS_FILE, LEDGER_FILE) or (name == EVENTS and (home / name).exists())
            is_preserved |= has_features and (settings.home / name).is_relative_to(settings.features_path)
            if not is_preserved and not checksum.matches_content(home / name):
                _copy(source / name, home / name)
        shutil.rmtree(home / "training", ignore_errors=True)
        (home / f"{LEDGER_FILE}-journal").unlink(missing_ok=True)
        if (home / LEDGER_FILE).exists():
            shutil.copy2(home / LEDGER_FILE, home / f"{LEDGER_FILE}.replaced")
        (draft / LEDGER_FILE).replace(home / LEDGER_FILE)
    if is_owner := _owns_shared_storage(settings, manifest.place):
        adopt(settings)
    return is_owner


def _owns_shared_storage(settings: Settings, backed_up: HomeLocation) -> bool:
    """A test restore in another location must not take over the production store."""
    if not (settings.database or ownership.is_shared(settings)):
        return True
    here, owner = HomeLocation.of_folder(settings.home), ownership.owner_in_store(open_store(settings))
    return (owner.place if owner else backed_up).is_same(here)


def _carry_over_deletions(settings: Settings, restored: Ledger) -> None:
    """Copy the list of deleted users from the ledger being replaced, if it is still readable."""
    if not any((settings.home / name).exists() for name in (LEDGER_FILE, "ledger.id")):
        return
    try:
        current = Ledger(settings)
        current_files, forgotten = _sources(current), current.all(Forgotten)
    except Unavailable:
        if settings.database:
            raise
        return
    except CoclickError as error:
        log.info("Skipping the home's current ledger: %s", str(error).split(". ")[0])
        return
    backup_files = _sources(restored)
    if current_files and backup_files and current_files.isdisjoint(backup_files):
        raise CoclickError(f"{settings.home} holds other logs than the backup does. Restore into a new folder.")
    restored.save(*forgotten)


def _sources(ledger: Ledger) -> set[tuple[str, str]]:
    """A table counts by its name, since a compaction replaces all its parts."""
    return {(each.log, each.source_table or each.content) for each in ledger.all(Delivery)}


def _verify_backup(source: Path) -> Manifest:
    try:
        text = (source / MANIFEST).read_bytes()
        if json.loads(text)["format"] > BACKUP_FORMAT:
            raise CoclickError(f"{source} was made by a newer Coclick. Upgrade Coclick.")
        manifest = Manifest.model_validate_json(text)
    except FileNotFoundError, NotADirectoryError, json.JSONDecodeError, ValidationError:
        raise CoclickError(f"{source} is not a complete backup: its {MANIFEST} is missing or damaged.") from None
    for name, checksum in track(list(manifest.files.items()), "Verifying"):
        if not (source / name).resolve().is_relative_to(source) or not checksum.matches_content(source / name):
            raise CoclickError(f"The backup's {name} is missing or damaged. Use another backup; nothing was changed.")
    return manifest


def _copy(source: Path, target: Path) -> Checksum:
    with atomic_write(target) as draft:
        shutil.copy2(source, draft)
    shutil.copymode(source, target)
    return Checksum.of(target)
