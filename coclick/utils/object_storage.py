"""Object storage behind a local folder. Files are written through to it, and fetched when they are missing, so that
every reader and every hard link still sees a regular file."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from coclick.errors import CoclickError, Unavailable
from coclick.utils.imports import import_extra

CONCURRENT_TRANSFERS = 8
LIBRARIES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "abfs": "adlfs",
    "abfss": "adlfs",
    "az": "adlfs",
}
# What fsspec's file systems call the time of the last write.
TIME_KEYS = ("LastModified", "last_modified", "mtime", "modify", "created")

# Cached because each step checks every day's marker again.
_EXISTING_URLS: set[str] = set()


@dataclass(frozen=True)
class StoredObject:
    size: int
    version: str  # it changes when the object is written again
    changed_ns: int

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        written = next((info[key] for key in TIME_KEYS if key in info), None)
        seconds = written.timestamp() if isinstance(written, datetime) else written
        version = str(info.get("ETag") or info.get("etag") or written).strip('"')
        return cls(int(info["size"]), version, int(seconds * 1e9) if isinstance(seconds, float) else time.time_ns())


@contextmanager
def open_bucket(url: str) -> Iterator[Any]:
    """The fsspec file system of a URL. Any failure is raised as a CoclickError that names the URL."""
    import_extra(LIBRARIES.get(url.partition("://")[0], "fsspec"))
    import fsspec

    try:
        # Other processes write there, so listings must not be cached.
        yield fsspec.url_to_fs(url, use_listings_cache=False)[0]
    except Exception as error:  # each store's library has errors of its own
        cause = f"{type(error).__name__}: {error}"
        is_permanent = isinstance(error, PermissionError | FileNotFoundError | ImportError | ValueError)
        if is_permanent or "Credentials" in type(error).__name__:
            raise CoclickError(f"{url} cannot be used ({cause}). Check the URL and the credentials.") from None
        raise Unavailable(f"{url} cannot be reached: {cause}") from None


def list_objects(url: str, under: str = "") -> dict[str, StoredObject]:
    """Each object at or below `url/under`, keyed by its name relative to `url`."""
    with open_bucket(url) as bucket:
        listing, prefix = bucket.find(f"{url}/{under}".rstrip("/"), detail=True), bucket._strip_protocol(url) + "/"
        if isinstance(listing, list):  # adlfs ignores `detail` when the URL names one object
            listing = {name: bucket.info(name) for name in listing}
    # Consoles and file gateways keep an empty object for each folder.
    return {
        name.removeprefix(prefix): StoredObject.of(info)
        for name, info in listing.items()
        if info["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
    }


def object_exists(url: str) -> bool:
    if url not in _EXISTING_URLS:
        with open_bucket(url) as bucket:
            if bucket.exists(url):
                _EXISTING_URLS.add(url)
    return url in _EXISTING_URLS


def download(url: str, path: Path) -> None:
    """The file appears atomically, even if several processes fetch it concurrently."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with open_bucket(url) as bucket:
            bucket.get_file(url, str(draft))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def upload(url: str, path: Path) -> None:
    with open_bucket(url) as bucket:
        if not bucket.async_impl:  # object stores have no folders, and would try to create the bucket
            bucket.makedirs(url.rpartition("/")[0], exist_ok=True)
        bucket.put_file(str(path), url)


class Mirror:
    """A local folder backed by object storage, or just the folder if there is no URL."""

    def __init__(self, folder: Path, url: str | None, read_only: bool = False) -> None:
        self.folder, self.url, self._writes = folder, url, bool(url) and not read_only

    def fetch(self, paths: Iterable[Path]) -> None:
        if self.url:
            self._transfer(download, [path for path in paths if not path.exists()])

    def fetch_again(self, path: Path) -> bool:
        """Replace a local copy by the stored file, if there is one."""
        if is_stored := path in self.stored(path):
            download(self._url_of(path), path)
        return is_stored

    def upload(self, paths: Iterable[Path]) -> None:
        if self._writes:
            self._transfer(upload, list(paths))

    def remove(self, path: Path) -> None:
        if self._writes:
            with open_bucket(self._url_of(path)) as bucket, suppress(FileNotFoundError):
                bucket.rm_file(self._url_of(path))
        path.unlink(missing_ok=True)

    def stored(self, under: Path | None = None) -> set[Path]:
        """The files that are in object storage, by their local paths."""
        if not self.url:
            return set()
        return {
            self.folder / name for name in list_objects(self.url, str(under.relative_to(self.folder)) if under else "")
        }

    def _transfer(self, copy: Callable[[str, Path], None], paths: list[Path]) -> None:
        with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
            list(threads.map(copy, map(self._url_of, paths), paths))

    def _url_of(self, path: Path) -> str:
        return f"{self.url}/{path.relative_to(self.folder).as_posix()}"
