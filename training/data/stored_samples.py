"""A folder of samples in object storage: an index of its files' URLs, most of which are the lake's own."""

import json
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from coclick.utils.files import write_file
from coclick.utils.mirror import Mirror, local_files
from coclick.utils.object_storage import download_all, read_object

INDEX = "index.json"


def store_samples(folder: Mirror, originals: Mapping[Path, str]) -> None:
    """`originals` are the URLs of local files that are stored already. A hard link to one is not uploaded."""
    urls = {path.stat().st_ino: url for path, url in originals.items() if path.exists()}
    files = {path: urls.get(path.stat().st_ino) for path in local_files(folder.folder)}
    folder.upload(path for path, url in files.items() if not url)
    names = {path.relative_to(folder.folder).as_posix(): url or folder.url_of(path) for path, url in files.items()}
    # It is written last, and its id tells a copy of this export from a copy of an earlier one.
    folder.write(folder.folder / INDEX, json.dumps({"id": uuid.uuid4().hex, "files": names}).encode())


def stored_urls(url: str) -> dict[str, str]:
    """By each file's name in the folder."""
    return json.loads(read_object(f"{url}/{INDEX}"))["files"]


def fetch_samples(url: str, root: Path, is_wanted: Callable[[str], bool] = lambda name: True) -> None:
    index = read_object(f"{url}/{INDEX}")
    if not (root / INDEX).exists() or (root / INDEX).read_bytes() != index:
        shutil.rmtree(root, ignore_errors=True)
        write_file(root / INDEX, index)
    files = json.loads(index)["files"].items()
    download_all({root / name: source for name, source in files if is_wanted(name) and not (root / name).exists()})
