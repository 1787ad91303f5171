"""The parts of reconciling: each finds one kind of damage to a release, and mends it if it can."""

import shutil
from typing import TYPE_CHECKING

from coclick.online.items import write_items
from coclick.online.layout import LiveModel, Release, items_file, model_folder
from coclick.progress import log
from coclick.release import feast_repo
from coclick.release.generations import open_publisher, remove_generation
from coclick.release.state import ReleaseState
from coclick.storage.records import Fact, TrainingRun

if TYPE_CHECKING:
    from coclick.release.manager import ReleaseManager


def seal_earlier_releases(manager: "ReleaseManager") -> None:
    """Once, give the releases from before ledger 0006 their checksums, and their generations a count of rows."""
    state = manager.state()
    if not (unsealed := [each for each in state.generations.values() if each.rows is None]):
        return
    # Links to features that are no longer stored. They hold users' data.
    shutil.rmtree(feast_repo.repository(manager.settings) / "offline", ignore_errors=True)
    for weights in manager.settings.releases_path.glob("models/*/*.safetensors"):
        if (card := weights.with_name("model.json")).exists():
            shutil.copymode(card, weights)  # safetensors let only their owner read them
    for release in filter(state.is_stored, state.history):
        manager.store.start_count(release.generation)
        if release.id != state.history[-1].id and not release.files and not manager.shelf.damaged(release):
            manager.record(release.model_copy(update={"files": manager.shelf.checksums(release)}))
    for generation in unsealed:
        generation.rows = 0
    manager.ledger.save(*unsealed)


def mend_registry(manager: "ReleaseManager") -> bool:
    """Whether the features can be trusted still, after whatever was done to Feast's repository."""
    store, name = manager.store, "feast_registry"
    feast_repo.write_repository(store)
    if manager.ledger.all(Fact, Fact.name == name, Fact.value == feast_repo.registry_version(store)):
        return True
    store.prepare()
    had_every_view = open_publisher(store).register()
    manager.ledger.save(Fact(name=name, value=feast_repo.registry_version(store)))
    return had_every_view


def mend_item_files(manager: "ReleaseManager", state: ReleaseState) -> bool:
    """Whether the last release has its item file. An earlier generation whose file cannot be made again is removed."""
    shelf, lake, last = manager.shelf, manager.lake, state.last
    assert last
    releases = {each.generation: each for each in [*state.history, last] if each.generation in state.generations}
    lost = set()
    for generation, release in releases.items():
        if shelf.damaged(release, path := items_file(manager.settings, generation)):
            items = lake.select("item_features", [release.day])
            if items and release.files and not lake.damaged & {("item_features", release.day)}:
                write_items(lake.paths(items), path)
            if shelf.damaged(release, path):
                lost.add(generation)
            else:
                shelf.upload([path])
                log.warning("%s was missing or damaged, and has been written again.", path)
        shelf.confirm(release)
    for generation in lost - {last.generation, *last.kept}:
        remove_generation(lake, manager.store, state.generations[generation])
    return last.generation in releases.keys() - lost


def sound_models(manager: "ReleaseManager", release: Release) -> dict[str, LiveModel]:
    """The release's models, but for those whose files are damaged. Their runs are marked to be done again."""
    sound = {}
    for name, model in release.models.items():
        if not (damaged := manager.shelf.damaged(release, model_folder(manager.settings, model.id))):
            sound[name] = model
            continue
        runs = manager.ledger.all(TrainingRun, TrainingRun.model == name)
        for run in runs:
            if run.id == model.id and run.state != "retired":
                log.warning("%s is missing or damaged, so %s will be trained again.", damaged[0], name)
                run.state, run.reasons = "retired", [f"{damaged[0].name} was missing or damaged"]
            run.inputs = ""
        manager.ledger.save(*runs)
    return sound
