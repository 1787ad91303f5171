"""The files below a folder or a URL. A folder that holds a table gives the parts of its current snapshot."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path, PurePosixPath

from coclick.errors import CoclickError
from coclick.ingest.files import FetchedFile, LogFile, TablePart
from coclick.ingest.sources.delta import delta_parts
from coclick.ingest.sources.iceberg import folder_parts
from coclick.utils.object_storage import download, list_objects

# Markers, checksums, notes and uploads in progress.
NOT_A_LOG = re.compile(
    r"^([._~]|readme|thumbs\.db|desktop\.ini)"
    r"|(\.(tmp|temp|part|partial|filepart|crdownload|inprogress|crc|md5|sha256|_copying_)|_\$folder\$|~)$",
    re.IGNORECASE,
)
# The folders that make their parent a table. Its files include deleted and uncommitted rows.
DELTA, ICEBERG, HUDI = TABLE_FOLDERS = "_delta_log", "metadata", ".hoodie"

# The names of the files in a folder below the root; none if there is no such folder.
type Listing = Callable[[str], list[str]]


def files_under(root: Path | str, patterns: Sequence[str], log: str, cache_dir: Path) -> list[LogFile]:
    """The files that the patterns match, and all those in the folders that they match."""
    files, listing = (
        _on_disk(root, patterns, log) if isinstance(root, Path) else _in_bucket(root, patterns, log, cache_dir)
    )

    @cache
    def table_at(folder: PurePosixPath) -> list[TablePart] | None:
        location = str(root / folder) if isinstance(root, Path) else f"{root}/{folder}".removesuffix("/.")
        if listing(str(folder / DELTA)):
            return delta_parts(location, folder, log, cache_dir)
        if versions := [name for name in listing(str(folder / ICEBERG)) if _is_iceberg_version(name)]:
            return folder_parts(location, versions, folder, log, cache_dir)
        if listing(str(folder / HUDI)):
            raise CoclickError(f"{location} is a Hudi table, which cannot be read. Export it as Parquet.")
        return None

    @cache
    def table_above(folder: PurePosixPath) -> PurePosixPath | None:
        return next((each for each in (*reversed(folder.parents), folder) if table_at(each) is not None), None)

    tables = {name: table_above(PurePosixPath(name).parent) for name in files}
    parts = [part for table in set(filter(None, tables.values())) for part in table_at(table) or ()]
    found = [file for name, file in files.items() if not tables[name]]
    return sorted([*found, *(part for part in parts if _is_wanted(part.name, patterns))], key=lambda file: file.name)


def _is_iceberg_version(name: str) -> bool:
    return name == "version-hint.text" or bool(re.fullmatch(r"v?\d+.*\.metadata\.json(\.gz)?", name))


def _on_disk(root: Path, patterns: Sequence[str], log: str) -> tuple[dict[str, LogFile], Listing]:
    files = {}
    for match in (match for pattern in patterns for match in root.glob(pattern)):
        if any(map(NOT_A_LOG.search, match.relative_to(root).parts)):
            continue
        for path in _walk(match) if match.is_dir() else [match]:
            try:
                file = LogFile.at(path, root, log)
                files[file.name] = file
            except OSError as error:
                _raise_unreadable(error)
    return files, lambda folder: [path.name for path in (root / folder).glob("*")]


def _in_bucket(url: str, patterns: Sequence[str], log: str, cache_dir: Path) -> tuple[dict[str, LogFile], Listing]:
    """One listing for each pattern, and a few more for the folders above it."""
    prefixes = {
        PurePosixPath(*itertools.takewhile(lambda part: not glob.has_magic(part), PurePosixPath(pattern).parts))
        for pattern in patterns
    }
    prefixes |= {folder / name for prefix in prefixes for folder in prefix.parents for name in TABLE_FOLDERS}
    objects = {name: each for prefix in prefixes for name, each in list_objects(url, "/".join(prefix.parts)).items()}
    files: dict[str, LogFile] = {}
    folders: dict[str, list[str]] = {}
    for name, stored in objects.items():
        folder, _, last = name.rpartition("/")
        folders.setdefault(folder, []).append(last)
        if _is_wanted(name, patterns) and not any(map(NOT_A_LOG.search, name.split("/"))):
            location = f"{url}/{name}"
            files[name] = FetchedFile(
                log, name, cache_dir, stored.size, stored.changed_ns,
                location=location, version=stored.version, fetch=partial(download, location),
            )  # fmt: skip
    return files, lambda folder: folders.get(folder, [])


def _is_wanted(name: str, patterns: Sequence[str]) -> bool:
    return any(_matches(name.split("/"), PurePosixPath(pattern).parts) for pattern in patterns)


def _matches(name: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the parts of a pattern match those of a name, or of a folder that it is in."""
    if not pattern or not name:
        return not pattern
    if pattern[0] == "**":
        return _matches(name, pattern[1:]) or _matches(name[1:], pattern)
    return fnmatchcase(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=_raise_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not NOT_A_LOG.search(name)]
        yield from (Path(folder, name) for name in names if not NOT_A_LOG.search(name))


def _raise_unreadable(error: OSError) -> None:
    raise CoclickError(f"Cannot read {error.filename}: {error.strerror}. Fix it, and run again.")
