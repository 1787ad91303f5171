"""Object storage behind a local folder. Files are written through to it, and fetched when they are missing, so that
every reader and every hard link still sees a regular file."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coclick.errors import CoclickError, Unavailable

CONCURRENT_TRANSFERS = 8

# Cached because each step checks every day's marker again.
_EXISTING_URLS: set[str] = set()


@contextmanager
def open_bucket(url: str) -> Iterator[Any]:
    """The fsspec file system of a URL. Any failure is raised as a CoclickError that names the URL."""
    import s3fs
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        # Other processes write there, so listings must not be cached.
        yield s3fs.S3FileSystem(use_listings_cache=False)
    except (PermissionError, NoCredentialsError, FileNotFoundError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise CoclickError(f"{url} cannot be used ({cause}). Check the URL and the AWS_ variables.") from None
    except (BotoCoreError, ClientError, OSError) as error:
        raise Unavailable(f"{url} cannot be reached: {error}") from None


def list_objects(url: str, under: str = "") -> dict[str, dict[str, Any]]:
    """The metadata of each object at or below `url/under`, keyed by its name relative to `url`."""
    with open_bucket(url) as bucket:
        listing = bucket.find(f"{url}/{under}".rstrip("/"), detail=True)
    prefix = url.removeprefix("s3://") + "/"
    # Consoles and file gateways keep an empty object for each folder.
    return {
        name.removeprefix(prefix): info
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
            with open_bucket(self._url_of(path)) as bucket:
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
