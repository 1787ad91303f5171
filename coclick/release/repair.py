"""The steps of reconciling: each finds one kind of damage to a release, and repairs it if it can."""

from typing import TYPE_CHECKING

from coclick.feature_repo.declared import Declared
from coclick.release import feast_repo
from coclick.release.generations import built_features, open_publisher, remove_generation, write_feature_file
from coclick.release.item_file import has_weights
from coclick.release.manifest import LiveModel, Release, items_file, model_folder
from coclick.release.state import ReleaseState
from coclick.spec.feature_views import shared_counters, views_of
from coclick.storage.lake import Lake
from coclick.storage.records import Fact, TrainingRun
from coclick.utils.progress import log

if TYPE_CHECKING:
    from coclick.release.manager import ReleaseManager


def repair_registry(manager: ReleaseManager) -> bool:
    """Restore Feast's repository. False if a view had been removed, since Feast deletes its rows."""
    store, name = manager.store, "feast_registry"
    state = manager.state()
    stored = [
        release for release in [*state.history, state.last] if release and release.generation in state.generations
    ]
    retained = [feature for release in stored for feature in release.features]
    feast_repo.write_repository(store, Declared.of(manager.lake.catalog.features, retained))
    if manager.ledger.all(Fact, Fact.name == name, Fact.value == feast_repo.registry_version(store)):
        return True
    store.features.prepare()
    had_every_view = open_publisher(store).register(required=views_of(state.last.features if state.last else []))
    manager.ledger.save(Fact(name=name, value=feast_repo.registry_version(store)))
    return had_every_view


def repair_feature_files(manager: ReleaseManager, state: ReleaseState) -> bool:
    """Whether the last release has its items and counters. An earlier one whose files cannot be rebuilt is removed."""
    artifacts, lake, last = manager.artifacts, manager.lake, state.last
    assert last
    releases = {past.generation: past for past in [*state.history, last] if past.generation in state.generations}
    lost = set()
    artifacts.fetch_intact(last, items_file(manager.settings, last.generation))
    for generation, release in releases.items():
        for path in artifacts.feature_files(release):
            if not artifacts.damaged(release, path):
                continue
            if release.files and _has_tables_of(lake, release):
                write_feature_file(
                    lake, path, generation, lake.partitions["item_features"][release.day], release.features
                )
            if artifacts.damaged(release, path):
                lost.add(generation)
            else:
                artifacts.upload([path])
                log.warning("%s was missing or damaged, and has been written again.", path)
        artifacts.confirm(release)
    for generation in lost - {last.generation, *last.kept}:
        remove_generation(lake, manager.store, state.generations[generation])
    return last.generation in releases.keys() - lost and has_weights(items_file(manager.settings, last.generation))


def _has_tables_of(lake: Lake, release: Release) -> bool:
    tables = ["item_features", *(counter.counter_table for counter in shared_counters(release.features))]
    is_intact = all(lake.select(table, [release.day]) and (table, release.day) not in lake.damaged for table in tables)
    return is_intact and built_features(lake, release.day, release.features) == release.features


def intact_models(manager: ReleaseManager, release: Release) -> dict[str, LiveModel]:
    """The release's models, minus those with damaged files, which are marked for retraining."""
    intact = {}
    for name, model in release.models.items():
        if not (damaged := manager.artifacts.damaged(release, model_folder(manager.settings, model.id))):
            intact[name] = model
            continue
        runs = manager.ledger.all(TrainingRun, TrainingRun.model == name)
        for run in runs:
            if run.id == model.id and run.state != "retired":
                log.warning("%s is missing or damaged, so %s will be trained again.", damaged[0], name)
                run.state, run.reasons = "retired", [f"{damaged[0].name} was missing or damaged"]
            run.inputs = ""
        manager.ledger.save(*runs)
    return intact
