"""A training run's samples and model until its release. In a stateless home, steps hand them on through the buckets."""

from pathlib import Path

from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import model_folder
from coclick.settings import Settings
from coclick.storage.home_files import home_files
from coclick.storage.lake import Lake
from coclick.training.data.samples import MANIFEST, SampleFolder
from coclick.training.data.stored_samples import INDEX, fetch_samples, store_samples, stored_urls
from coclick.training.model_card import CARD, MODEL_FILES, is_model_readable
from coclick.utils.mirror import Mirror
from coclick.utils.object_storage import all_exist


class RunFiles:
    def __init__(self, settings: Settings, run_id: str) -> None:
        def mirror(parent: Mirror, folder: Path) -> Mirror:
            return Mirror(folder, parent.url_of(folder) if settings.is_stateless else None)

        self.settings = settings
        self.samples = mirror(home_files(settings), settings.home / "training" / run_id)
        self.model = mirror(ArtifactStore(settings), model_folder(settings, run_id))

    @classmethod
    def with_samples(cls, settings: Settings, model: str) -> dict[str, RunFiles]:
        """The runs of a model that have samples, by id."""
        root = settings.home / "training"
        paths = {*home_files(settings).stored(root), *root.glob("*")}
        ids = {path.relative_to(root).parts[0] for path in paths}
        return {run_id: cls(settings, run_id) for run_id in ids if run_id.startswith(f"{model}.")}

    def store_samples(self, lake: Lake, parent: Path | None) -> None:
        if self.samples.url:
            artifacts = ArtifactStore(self.settings)
            originals = {path: lake.mirror.url_of(path) for path in lake.mirror.stored()}
            originals |= {path: artifacts.url_of(path) for path in (artifacts.stored(parent) if parent else ())}
            store_samples(self.samples, originals)

    def has_samples(self) -> bool:
        if not (url := self.samples.url):
            return SampleFolder.is_intact(self.samples.folder)
        return all_exist([f"{url}/{INDEX}"]) and all_exist(stored_urls(url).values())

    def open_samples(self, with_days: bool = True, with_parent: bool = True) -> SampleFolder:
        def is_wanted(name: str) -> bool:
            return name == MANIFEST or (with_parent if name.startswith("parent/") else with_days)

        if self.samples.url:
            fetch_samples(self.samples.url, self.samples.folder, is_wanted)
        return SampleFolder.open(self.samples.folder)

    def has_model(self) -> bool:
        if not self.model.url:
            return is_model_readable(self.model.folder)
        return self.model.stored() >= {self.model.folder / name for name in MODEL_FILES}

    def remove_samples(self) -> None:
        self.samples.discard(self.samples.folder)

    def remove_model(self, unless_complete: bool = False) -> None:
        if not (unless_complete and self.model.folder / CARD in self.model.files(self.model.folder)):
            self.model.discard(self.model.folder)
