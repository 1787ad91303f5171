"""Removing expired days, generations and models, and leftovers of killed runs. Anything still needed is kept."""

import math
from collections import defaultdict
from contextlib import suppress
from datetime import date, timedelta

import sqlalchemy as sa

from coclick.errors import CoclickError
from coclick.monitoring.request_logs import served_folder
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manager import ReleaseManager, manage_releases
from coclick.release.manifest import Release, model_folder
from coclick.release.state import ReleaseState
from coclick.retraining.sample_export import training_days
from coclick.settings import Settings
from coclick.spec.schemas import EVENT_LOGS, REDACTED, UNDATED
from coclick.spec.tables import TABLES
from coclick.storage.home_files import STORED_FOLDERS, home_files
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import (
    Acceptance,
    DayQuality,
    Fact,
    FeatureCheck,
    LogCheck,
    Partition,
    Rewrite,
    TrainingRun,
)
from coclick.tables.builder import DAYS_BEFORE_WINDOW
from coclick.utils.mirror import local_files
from coclick.utils.progress import StageTimer, pluralize
from coclick.utils.scratch import clear_scratch

SNAPSHOTS = {*REDACTED, *REDACTED.values()}


def apply_retention(settings: Settings) -> dict[str, int]:
    stage = StageTimer("tidy")
    with exclusive(settings, "ingest"), exclusive(settings, "build"), manage_releases(settings) as releases:
        lake, state = releases.lake, releases.state()
        removed = {"day": _expire_days(lake, state.last), "model": 0}
        if state.live:
            releases.remove_unneeded()
            removed["model"] = _remove_old_models(lake, releases.state(), state.live)
        lake.confirm_checksums()
        lake.delete_retired_files()
        lake.clear_drafts()
        lake.offload(kept=_working_set(lake))
        if settings.is_stateless and not lake.ledger.is_shared:
            _upload_the_rest(releases)
        for folder in lake.root.glob("*/*"):
            with suppress(OSError):
                folder.rmdir()  # succeeds only if it is empty
    clear_scratch(settings.home)
    if any(removed.values()):
        stage.done("removed " + " and ".join(pluralize(number, noun) for noun, number in removed.items() if number))
    return {f"{noun}s_removed": number for noun, number in removed.items()}


def _upload_the_rest(releases: ReleaseManager) -> None:
    """Once, for a home that was kept on a disk. Any folder with its settings is then the same home."""
    settings, artifacts = releases.settings, releases.artifacts
    folders = [(artifacts, artifacts.folder / name) for name in ("generations", "models")]
    for mirror, folder in [*folders, *((home_files(settings), settings.home / name) for name in STORED_FOLDERS)]:
        mirror.upload(local_files(folder) - mirror.stored(folder))
    releases.ledger.mark_shared()


def days_kept(lake: Lake) -> int | None:
    """At least enough days to rebuild every day that training reads or late events may change."""
    settings = lake.settings
    window = max([settings.graph.days, *(max(counter.days) for counter in settings.features.counters.values())])
    needed = _days_in_use(lake) + window + DAYS_BEFORE_WINDOW
    return settings.retention.lake_days and max(settings.retention.lake_days, needed)


def _days_in_use(lake: Lake) -> int:
    """An outcome reaches back to the pages of its window, and of one more day where the clocks change."""
    outcome_days = max((each.window_days + 1 for each in lake.catalog.outcomes if each.window_days), default=0)
    return max(training_days(lake), lake.settings.logs.late_days + 1) + outcome_days


def _working_set(lake: Lake) -> list[Partition]:
    """The partitions that a nightly run reads."""
    settings, newest = lake.settings, max(lake.partitions["samples"], default=date.min)
    open_days = settings.logs.late_days + DAYS_BEFORE_WINDOW
    days: dict[str, float] = defaultdict(lambda: settings.graph.days + open_days)
    days |= dict.fromkeys([*EVENT_LOGS, "neighbors", "visitors"], open_days)
    outcomes = [outcome.table for outcome in lake.catalog.outcomes]
    days |= dict.fromkeys(["samples", "item_features", *outcomes], _days_in_use(lake) + 1)
    for reader in lake.catalog.tables.values():
        built_in = TABLES[reader.name].reads if reader.name in TABLES else {}
        for name in reader.reads.keys() - built_in.keys():
            reach = math.inf if reader.reads[name] == "all" else -reader.offsets(name, settings).start
            days[name] = max(days[name], open_days + reach)
    return [
        partition
        for table in lake.partitions
        for partition in lake.select(table)
        if table in SNAPSHOTS or (newest - partition.day).days < days[table]
    ]


def refuse_expired(lake: Lake, days: list[date]) -> None:
    first = lake.horizon + timedelta(days=lake.settings.graph.days + DAYS_BEFORE_WINDOW)
    if days and min(days) < first:
        raise CoclickError(
            f"{min(days)} cannot be rebuilt: its window starts before {lake.horizon}, and retention has removed "
            f"those days. The first day that can be rebuilt is {first}."
        )


def _expire_days(lake: Lake, last: Release | None) -> int:
    settings, built = lake.settings, lake.partitions["samples"]
    if not (kept := days_kept(lake)) or not built:
        return 0
    newest = min(max(built), last.day if last else date.max)
    horizon = max(lake.horizon, newest - timedelta(days=kept - 1))
    expired = []
    for table in lake.partitions:
        old = [partition for partition in lake.select(table) if partition.day < horizon]
        # The newest expired snapshot still applies to later days.
        expired += old[:-1] if table in SNAPSHOTS else [partition for partition in old if partition.day != UNDATED]
    days = {partition.day for partition in expired if partition.table in ("clicks", "page_views")}
    # A horizon blocks backfills, so do not set one just to expire the tables of the day before the first logs.
    if not days and lake.horizon == date.min:
        return 0
    lake.drop(expired, also=[Fact(name="horizon", value=str(horizon))])
    with lake.ledger.transaction() as session:
        for record_type in (LogCheck, FeatureCheck, Acceptance, Rewrite, DayQuality):
            session.execute(sa.delete(record_type).where(record_type.day < horizon))
    stored, served = home_files(settings), served_folder(settings)
    paths = {served.joinpath(*path.relative_to(served).parts[:2]) for path in stored.files(served)}
    for path in [*paths, *stored.files(settings.home / "data_docs")]:
        if path.match("????-??-??*") and path.name < str(horizon):
            stored.discard(path)
    return len(days)


def _remove_old_models(lake: Lake, state: ReleaseState, live: Release) -> int:
    """A model is kept while any restorable release uses it."""
    releases = [release for release in state.history if release.generation in state.generations]
    needed = {model.id for release in [live, *releases] for model in release.models.values()}
    before = live.day - timedelta(days=lake.settings.retention.model_days)
    old = lake.ledger.all(TrainingRun, TrainingRun.day <= before, TrainingRun.state.not_in(["trained", "passed"]))
    artifacts = ArtifactStore(lake.settings)
    existing = {path.parent for path in artifacts.stored()} | set(artifacts.folder.glob("models/*"))
    folders = existing & {model_folder(lake.settings, run.id) for run in old if run.id not in needed}
    for folder in folders:
        artifacts.discard(folder)
    return len(folders)
