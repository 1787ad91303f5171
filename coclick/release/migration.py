"""The part of migrating to ledger 0006 that needs the online store and the releases' files. It runs once."""

import shutil
from typing import TYPE_CHECKING

from coclick.online.base import Rows
from coclick.release.feast_repo import repository
from coclick.storage.records import Generation

if TYPE_CHECKING:
    from coclick.release.manager import ReleaseManager


def migrate_releases(manager: ReleaseManager) -> None:
    """Give the earlier releases their checksums, and their generations a row count."""
    if not (uncounted := manager.ledger.all(Generation, Generation.rows.is_(None))):
        return
    manager.store.discard_if_damaged()
    if (state := manager.state()).is_foreign:
        return
    # This folder links to features that are no longer stored, and so keeps users' data on disk.
    shutil.rmtree(repository(manager.settings) / "offline", ignore_errors=True)
    for weights in manager.settings.releases_path.glob("models/*/*.safetensors"):
        if (card := weights.with_name("model.json")).exists():
            shutil.copymode(card, weights)  # safetensors made them readable by their owner only
    for release in filter(state.is_stored, [*state.history, *filter(None, [state.last])]):
        manager.store.features.write([Rows.empty(release.generation)])
        if release != state.last and not release.files and not manager.artifacts.damaged(release):
            manager.record(release.model_copy(update={"files": manager.artifacts.checksums(release)}))
    for generation in uncounted:
        generation.rows = 0
    manager.ledger.save(*uncounted)
