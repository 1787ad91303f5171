"""Declarations for the columns and the logs that are not used, which `init` writes as comments."""

import re
from collections import defaultdict
from typing import Any

from coclick.ingest.columns import OUTCOME_LAYOUT, normalize_name
from coclick.onboarding.column_types import NUMBER, recognise
from coclick.onboarding.file_group import FileGroup
from coclick.spec.features import identifier_of

# Whole numbers with no more distinct values than this are codes.
MAX_CODES = 20
FLAGS = {"0", "1", "true", "false", "yes", "no"}


def unused_fields(log: str, group: FileGroup) -> dict[str, dict[str, Any]]:
    """Sections of coclick.toml, by their headings."""
    mapped, sections = group.columns(log), defaultdict[str, dict[str, Any]](dict)
    used = {*mapped.values(), group.columns("clicks").get("clicked"), *group.where.get(log, ()), *(group.joined or ())}
    page = [mapped[name] for name in ("request_id", "user_id", "event_time") if name in mapped]
    page = page[:1] if "request_id" in mapped else page
    pages = len({tuple(map(row.get, page)) for row in group.rows})
    for column, cells in group.values.items():
        if column in used or not identifier_of(column) or len(values := sorted(cells - {""})) < 2 - ("" in cells):
            continue
        if "item_ids" in mapped and "item_id" not in mapped:
            is_per_item = all(value.startswith("[") for value in values)
            values = (
                sorted({part for value in values for part in re.findall(r'[^\s\[\],"]+', value)})
                if is_per_item
                else values
            )
        elif pages < len(group.rows):
            variants = len({tuple(map(row.get, [*page, column])) for row in group.rows})
            is_per_item = variants > 1.01 * pages or (
                identifier_of(column).startswith("is_") and _is_flag(values) and variants > pages
            )
        else:  # pages of one item do not show it
            is_per_item = _type(column, values) != "categorical" or _is_flag(values)
        if log == "page_views" and is_per_item and _is_flag(values):
            sections[f"outcomes.{_outcome_name(column)}"] = {"column": column}
        elif is_per_item or log == "page_views":
            heading = f"logs.{log}.{'item' if is_per_item else 'request'}"
            sections[heading].setdefault(_type(column, values), []).append(column)
    return dict(sorted(sections.items()))


def outcome_log(group: FileGroup) -> dict[str, dict[str, Any]]:
    """The section that would make these files an outcome's log."""
    found = group.columns("clicks")
    columns = {
        name: found[name]
        for name in OUTCOME_LAYOUT.names
        if name in found and normalize_name(found[name]) != normalize_name(name)
    }
    section = {"files": group.pattern, "window_days": 7} | ({"columns": columns} if columns else {})
    return {f"outcomes.{_outcome_name(group.pattern)}": section}


def _type(column: str, values: list[str]) -> str:
    if all(re.fullmatch(NUMBER, value) for value in values) and not recognise(column, values):
        is_code = all(map(str.isdigit, values)) and (len(values) <= MAX_CODES or identifier_of(column).endswith("id"))
        return "categorical" if is_code else "numeric"
    return recognise(column, values) or "categorical"


def _is_flag(values: list[str]) -> bool:
    return {value.lower() for value in values} <= FLAGS


def _outcome_name(text: str) -> str:
    return "_".join(re.findall("[a-z]+", text.lower().partition(".")[0])).removeprefix("is_")[:40] or "outcome"
