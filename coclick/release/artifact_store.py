"""A release's files: verified by checksum, uploaded to object storage, and fetched by hosts that lack them."""

import time
from collections.abc import Sequence
from pathlib import Path

from coclick.errors import Unavailable
from coclick.release.manifest import Release, counters_file, items_file, model_folder
from coclick.settings import Settings
from coclick.spec.feature_views import shared_counters
from coclick.training.model_card import MODEL_FILES, MODEL_GRAPH, ONNX_FILES
from coclick.utils.checksums import Checksum, is_readable
from coclick.utils.mirror import Mirror

# Unused downloads are kept this long, since a server's other workers may still be on the previous release.
KEEP_DOWNLOAD_SECONDS = 3600


class ArtifactStore(Mirror):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.releases_path, settings.storage.releases)
        self.settings = settings

    def feature_files(self, release: Release) -> list[Path]:
        counters = [counters_file(self.settings, release.generation)] if shared_counters(release.features) else []
        return [items_file(self.settings, release.generation), *counters]

    def model_folders(self, release: Release) -> list[Path]:
        return [model_folder(self.settings, model.id) for model in release.models.values()]

    def parts(self, release: Release) -> list[Path]:
        return self.feature_files(release) + self.model_folders(release)

    def served_files(self, release: Release, part: Path | None = None) -> list[Path]:
        """The files that a server reads, of the entire release or of one part."""
        models = [folder / name for folder in self.model_folders(release) for name in MODEL_FILES]
        graphs = [path for path in self._graphs(release) if self._name(path) in release.files]
        paths = self.feature_files(release) + models + graphs
        return [path for path in paths if part in (None, path, path.parent)]

    def checksums(self, release: Release) -> dict[str, Checksum]:
        """Existing checksums are kept, so that a damaged file is never recorded as the original."""
        exported = [path for path in self._graphs(release) if path.exists() and path.with_name(MODEL_GRAPH).exists()]
        names = {self._name(path): path for path in self.served_files(release) + exported}
        self.fetch(path for name, path in names.items() if name not in release.files)
        return {name: release.files.get(name) or Checksum.of(path) for name, path in names.items()}

    def damaged(self, release: Release, part: Path | None = None) -> list[Path]:
        """The files that are missing or have changed, both locally and in object storage.

        One with no local copy is judged by its size, and is not fetched.
        """
        paths = self.served_files(release, part)
        objects = self.objects(part) if not all(map(Path.exists, paths)) else {}

        def is_stored(path: Path) -> bool:
            checksum = release.files.get(self._name(path))
            return bool(checksum and path in objects and objects[path].size == checksum.size and not path.exists())

        return [path for path in paths if not is_stored(path) and not self._is_intact(release, path, deep=False)]

    def fetch_intact(self, release: Release, part: Path) -> bool:
        """Whether a part is intact, and so is now on this disk."""
        return all(self._is_intact(release, path, deep=False) for path in self.served_files(release, part))

    def require(self, release: Release, part: Path) -> Path:
        """Return `part`, a file or a model's folder, after verifying every byte of it."""
        for path in self.served_files(release, part):
            if not self._is_intact(release, path, deep=True):
                raise Unavailable(
                    f"{path} of release {release.id} is missing or damaged. In the home, delete it and run "
                    "`coclick run`; another host needs the home's releases/."
                )
        return part

    def confirm(self, release: Release) -> None:
        for name, checksum in release.files.items():
            checksum.confirm(self.folder / name)

    def files_of(self, part: Path) -> set[Path]:
        """The files of one part of a release, local or in object storage."""
        local = set(part.iterdir()) if part.is_dir() else {part} if part.exists() else set()
        return local | self.stored(part)

    def put(self, release: Release) -> None:
        for part in self.parts(release) if self.url else ():
            self.upload(self.files_of(part) - self.stored(part))

    def get(self, release: Release) -> None:
        """Fetch what a server reads. Each download gets a marker file, so that it can be deleted once it is unused."""
        if not self.url:
            return
        parts, markers = self.parts(release), self.folder / "fetched"
        for marker in markers.glob("*"):
            erasures, _, name = marker.name.partition("+")
            path = self.folder / name.replace("+", "/")
            is_erased = int(erasures) < release.erasures and (name.startswith("models") or ".counters." in name)
            if is_erased or (not {path, path.parent} & set(parts) and _age(marker) > KEEP_DOWNLOAD_SECONDS):
                path.unlink(missing_ok=True)
                marker.unlink(missing_ok=True)
        markers.mkdir(parents=True, exist_ok=True)
        absent = {part: {path for path in self.served_files(release, part) if not path.exists()} for part in parts}
        missing = [path for part, paths in absent.items() if paths for path in paths & self.stored(part)]
        for path in missing:
            (markers / "+".join([str(release.erasures), *path.relative_to(self.folder).parts])).touch()
        self.fetch(missing)

    def model(self, model_id: str, names: Sequence[str] = MODEL_FILES) -> Path:
        """A model's folder with these of its files, for the pipeline's own use."""
        folder = model_folder(self.settings, model_id)
        paths = {folder / name for name in names}
        if self.settings.is_stateless:
            self.pull(folder, only=paths)
        else:
            self.fetch(paths & self.stored(folder))
        return folder

    def _graphs(self, release: Release) -> list[Path]:
        return [folder / name for folder in self.model_folders(release) for name in ONNX_FILES]

    def _is_intact(self, release: Release, path: Path, deep: bool) -> bool:
        checksum = release.files.get(self._name(path))
        check = is_readable if not checksum else checksum.matches_content if deep else checksum.matches
        return check(path) or (self.fetch_again(path) and check(path))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0
