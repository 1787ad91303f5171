"""The steps of reconciling: each finds one kind of damage to a release, and repairs it if it can."""

from typing import TYPE_CHECKING

from coclick.release import feast_repo
from coclick.release.generations import open_publisher, remove_generation
from coclick.release.item_file import write_items
from coclick.release.manifest import LiveModel, Release, items_file, model_folder
from coclick.release.state import ReleaseState
from coclick.storage.records import Fact, TrainingRun
from coclick.utils.progress import log

if TYPE_CHECKING:
    from coclick.release.manager import ReleaseManager


def repair_registry(manager: "ReleaseManager") -> bool:
    """Restore Feast's repository. False if a view had been removed, since Feast deletes its rows."""
    store, name = manager.store, "feast_registry"
    feast_repo.write_repository(store)
    if manager.ledger.all(Fact, Fact.name == name, Fact.value == feast_repo.registry_version(store)):
        return True
    store.features.prepare()
    had_every_view = open_publisher(store).register()
    manager.ledger.save(Fact(name=name, value=feast_repo.registry_version(store)))
    return had_every_view


def repair_item_files(manager: "ReleaseManager", state: ReleaseState) -> bool:
    """Whether the last release has its item file. An earlier generation whose file cannot be rebuilt is removed."""
    artifacts, lake, last = manager.artifacts, manager.lake, state.last
    assert last
    releases = {past.generation: past for past in [*state.history, last] if past.generation in state.generations}
    lost = set()
    for generation, release in releases.items():
        if artifacts.damaged(release, path := items_file(manager.settings, generation)):
            items = lake.select("item_features", [release.day])
            if items and release.files and not lake.damaged & {("item_features", release.day)}:
                write_items(lake.paths(items), path)
            if artifacts.damaged(release, path):
                lost.add(generation)
            else:
                artifacts.upload([path])
                log.warning("%s was missing or damaged, and has been written again.", path)
        artifacts.confirm(release)
    for generation in lost - {last.generation, *last.kept}:
        remove_generation(lake, manager.store, state.generations[generation])
    return last.generation in releases.keys() - lost


def intact_models(manager: "ReleaseManager", release: Release) -> dict[str, LiveModel]:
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
