"""Object storage behind a local folder. Files are written through to it, and fetched when they are missing, so that
every reader and every hard link still sees a regular file."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from coclick.utils.files import write_file
from coclick.utils.object_storage import (
    StoredObject,
    download,
    download_all,
    list_objects,
    remove_object,
    upload_all,
)


class Mirror:
    """A local folder backed by object storage, or just the folder if there is no URL."""

    def __init__(self, folder: Path, url: str | None, read_only: bool = False) -> None:
        self.folder, self.url, self._writes = folder, url, bool(url) and not read_only

    def fetch(self, paths: Iterable[Path]) -> None:
        """For files that never change: a local copy is taken as it is."""
        if self.url:
            download_all({path: self.url_of(path) for path in paths if not path.exists()})

    def fetch_again(self, path: Path) -> bool:
        """Replace a local copy by the stored file, if there is one."""
        if is_stored := path in self.stored(path):
            download(self.url_of(path), path)
        return is_stored

    def pull(self, under: Path, only: Collection[Path] | None = None) -> list[Path]:
        """For files that another host may have replaced: bring the copies up to date, and return their paths."""
        if not self.url:
            return [path for path in self.files(under) if only is None or path in only]
        objects = {path: each for path, each in self.objects(under).items() if only is None or path in only}
        stale = [path for path, each in objects.items() if not _is_copy(path, each)]
        download_all({path: self.url_of(path) for path in stale})
        for path in stale:
            os.utime(path, ns=(objects[path].changed_ns,) * 2)
        return sorted(objects)

    def upload(self, paths: Iterable[Path]) -> None:
        if self._writes:
            upload_all({path: self.url_of(path) for path in paths})

    def write(self, path: Path, content: bytes) -> None:
        write_file(path, content)
        self.upload([path])

    def remove(self, path: Path) -> None:
        if self._writes:
            remove_object(self.url_of(path))
        path.unlink(missing_ok=True)

    def discard(self, under: Path) -> None:
        """Remove a file or a folder."""
        for path in self.stored(under):
            self.remove(path)
        shutil.rmtree(under) if under.is_dir() else under.unlink(missing_ok=True)

    def files(self, under: Path) -> list[Path]:
        """The files in a folder, without fetching them."""
        return sorted(self.stored(under) if self.url else local_files(under))

    def stored(self, under: Path | None = None) -> set[Path]:
        """The files that are in object storage, by their local paths."""
        return set(self.objects(under))

    def objects(self, under: Path | None = None) -> dict[Path, StoredObject]:
        if not self.url:
            return {}
        listing = list_objects(self.url, "/".join((under or self.folder).relative_to(self.folder).parts))
        return {self.folder / name: each for name, each in listing.items()}

    def url_of(self, path: Path) -> str:
        return f"{self.url}/{path.relative_to(self.folder).as_posix()}"


def local_files(folder: Path) -> set[Path]:
    """Without those that are being written."""
    return {path for path in folder.rglob("[!.]*") if path.is_file()}


def _is_copy(path: Path, stored: StoredObject) -> bool:
    return path.exists() and ((status := path.stat()).st_size, status.st_mtime_ns) == (stored.size, stored.changed_ns)
