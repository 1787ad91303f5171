"""Grouping a folder's files by name pattern, and guessing each group's log from its name."""

import glob
import re
from collections import defaultdict

from coclick.ingest.columns import LAYOUTS
from coclick.ingest.files import LogFile, TablePart

type FileGroups = dict[str, list[LogFile]]

# The first match wins, so that user_clicks are clicks.
HINTS = {
    "candidates": r"candidate|recall|retriev|pre.?rank",
    "page_views": r"impression|(?<!re)view|shown|exposure|serp",
    "clicks": r"click",
    "items": r"item|product|catalog|article|listing|movie|video|sku",
    "users": r"user|customer|visitor|member|profile",
}


def hinted_log(name: str) -> str | None:
    """Of a partition folder, such as `clicked=0`, only the value counts."""
    name = name.rpartition("=")[2]
    return next((log for log, pattern in HINTS.items() if re.search(pattern, name, re.IGNORECASE)), None)


def discover(files: list[LogFile]) -> FileGroups:
    """Group the files by a pattern that will also match future files."""
    groups: FileGroups = defaultdict(list)
    for file in files:
        if isinstance(file, TablePart):
            groups["*" if file.source_table == "." else glob.escape(file.source_table)].append(file)
        else:
            groups[_pattern(file.name.split("/"))].append(file)
    return groups


def _pattern(parts: list[str]) -> str:
    """The path as far as the part that names its log, with wildcards for dates and counters."""
    if parts[0] in LAYOUTS:
        return parts[0]
    hints = [hinted_log(part) for part in parts]
    deepest = next(filter(None, reversed(hints)), None)
    return "/".join(map(_undated, parts[: hints.index(deepest) + 1]))


def _undated(name: str) -> str:
    if "=" in name and not hinted_log(name):
        return glob.escape(name.partition("=")[0]) + "=*"
    return "part-*" if name.startswith("part-") else re.sub(r"\d([-_:.T\d]*\d)?", "[0-9]*", glob.escape(name))
