"""Listing, reading and writing objects at any URL that fsspec can open."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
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
    if url not in _EXISTING_URLS and all_exist([url]):
        _EXISTING_URLS.add(url)
    return url in _EXISTING_URLS


def all_exist(urls: Iterable[str]) -> bool:
    def exists(url: str) -> bool:
        with open_bucket(url) as bucket:
            return bucket.exists(url)

    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
        return all(threads.map(exists, urls))


def read_object(url: str) -> bytes:
    with open_bucket(url) as bucket:
        return bucket.cat_file(url)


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


def download_all(urls: Mapping[Path, str]) -> None:
    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
        list(threads.map(download, urls.values(), urls))


def upload_all(urls: Mapping[Path, str]) -> None:
    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
        list(threads.map(upload, urls.values(), urls))


def remove_object(url: str) -> None:
    with open_bucket(url) as bucket, suppress(FileNotFoundError):
        bucket.rm_file(url)
