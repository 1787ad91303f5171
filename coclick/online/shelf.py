"""A release's files in object storage: put there before the pointer moves, and fetched by whoever lacks them."""

import time
from pathlib import Path

from coclick.online.layout import Release, items_file, model_folder, value_schema_file
from coclick.settings import Settings
from coclick.storage.remote import Mirror

# Other workers of a server may still be on the release before.
FETCHED_FOR_SECONDS = 3600


class Shelf(Mirror):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.releases_path, settings.storage.releases)
        self.settings = settings

    def parts(self, release: Release) -> list[Path]:
        models = [model_folder(self.settings, model.id) for model in release.models.values()]
        return [value_schema_file(self.settings), items_file(self.settings, release.generation), *models]

    def files_of(self, part: Path) -> set[Path]:
        """Those of a file or a model's folder, here or in object storage."""
        here = set(part.iterdir()) if part.is_dir() else {part} if part.exists() else set()
        return here | self.stored(part)

    def put(self, release: Release) -> None:
        for part in self.parts(release) if self.url else ():
            self.upload(self.files_of(part) - self.stored(part))

    def get(self, release: Release) -> None:
        """Fetch what is missing. Each copy is marked, so that it can be dropped once it is of no use."""
        if not self.url:
            return
        parts, marks = self.parts(release), self.folder / "fetched"
        for mark in marks.glob("*"):
            erasures, _, name = mark.name.partition("+")
            path = self.folder / name.replace("+", "/")
            is_erased = int(erasures) < release.erasures and name.startswith("models")
            if is_erased or (not {path, path.parent} & set(parts) and _age(mark) > FETCHED_FOR_SECONDS):
                path.unlink(missing_ok=True)
                mark.unlink(missing_ok=True)
        marks.mkdir(parents=True, exist_ok=True)
        missing = [path for part in parts for path in self.stored(part) if not path.exists()]
        for path in missing:
            (marks / "+".join([str(release.erasures), *path.relative_to(self.folder).parts])).touch()
        self.fetch(missing)

    def model(self, model_id: str) -> Path:
        """A released model's folder, for the pipeline's own use."""
        self.fetch(self.stored(folder := model_folder(self.settings, model_id)))
        return folder

    def discard(self, part: Path) -> None:
        for path in self.files_of(part):
            self.remove(path)
        if part.is_dir():
            part.rmdir()


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0
