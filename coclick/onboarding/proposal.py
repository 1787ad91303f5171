"""Choosing each log's files, and proposing its settings."""

from typing import Any

from coclick.ingest.columns import LAYOUTS, normalize_name
from coclick.onboarding.file_group import FileGroup
from coclick.onboarding.findings import Findings
from coclick.onboarding.recipes import recipe_logs
from coclick.onboarding.synonyms import ID_COLUMNS
from coclick.onboarding.unused_columns import outcome_log, unused_fields

ASSUMPTIONS = {
    "request_id": "what one user saw at one instant is treated as a page",
    "user_id": "every page is anonymous, and there are no histories",
    "position": "every item is given position 1, and position bias is not learned",
}


def propose(groups: list[FileGroup], findings: Findings) -> dict[str, list[FileGroup]]:
    """Returns each log's groups."""
    exported = max((group for group in groups if group.recipe), key=lambda group: len(group.files), default=None)
    recipe = recipe_logs(exported.recipe) if exported and exported.recipe else {}
    others = [group for group in groups if not group.recipe]
    by_log = {log: [exported] if exported and log in recipe else _choose(log, others) for log in LAYOUTS}
    by_log = {log: matches for log, matches in by_log.items() if matches}
    for log, matches in by_log.items():
        if log in recipe:
            findings.logs[log] = {"columns": {}} | recipe[log] | {"files": [matches[0].pattern]}
            continue
        findings.logs[log] = _log_settings(log, matches, is_combined=matches[0] in by_log.get("page_views", []))
        if log not in ID_COLUMNS and "time_format" not in findings.logs and (time_format := matches[0].time_format()):
            findings.logs[log]["time_format"] = time_format
    unused = [group for group in groups if not any(group in matches for matches in by_log.values())][:10]
    if exported:
        findings.notes.append(f"{exported.pattern} is read by the recipe for {exported.recipe}: see docs/sources.md.")
    else:
        _complete(by_log, unused, findings)
    if unused:
        patterns = ", ".join(group.pattern for group in unused)
        findings.notes.append(f"Not used: {patterns}. To use one, name it as `files` under its log.")
    return by_log


def as_tables(findings: Findings) -> None:
    """Where the groups are a database's tables, each log names its `table` in place of its files."""
    for log in LAYOUTS.keys() & findings.logs.keys():
        settings = findings.logs[log]
        findings.logs[log] = {"table": settings.pop("files", [log])[0], **settings}


def _complete(by_log: dict[str, list[FileGroup]], unused: list[FileGroup], findings: Findings) -> None:
    columns_by_log = {log: set(matches[0].columns(log)) for log, matches in by_log.items()}
    findings.problems += _unclear_clicks(by_log, unused)
    _declare_absent_columns(columns_by_log, findings)
    _note_missing_inputs(columns_by_log, findings)
    for log in [log for log in ("page_views", "candidates") if log in by_log]:
        findings.unused |= unused_fields(log, by_log[log][0])
    for group in (group for group in unused if group.is_events and not group.hint and "page_views" in by_log):
        findings.unused |= outcome_log(group)


def _choose(log: str, groups: list[FileGroup]) -> list[FileGroup]:
    """The folder of the log's name, else all groups named like it, else the one whose columns fit."""
    matches = [group for group in groups if log in group.logs()]
    return (
        [group for group in groups if group.pattern == log]
        or [group for group in matches if group.hint == log]
        or [group for group in matches if len(group.logs()) > 1]
        or (matches if len(matches) == 1 else [])
    )


def _log_settings(log: str, groups: list[FileGroup], is_combined: bool) -> dict[str, Any]:
    group = groups[0]
    columns = group.columns(log)
    settings: dict[str, Any] = {"files": [member.pattern for member in groups]} if group.pattern != log else {}
    if log in group.where and (group.pattern != log or len(group.where) > 1):
        settings["where"] = group.where[log]
        if {"item_ids", "item_id"} <= columns.keys() and "position" not in columns:
            columns["item_id"] = ""  # it belongs to the clicks in the same files
    if log == "page_views" and "0" in group.values.get(columns.get("position", ""), ()):
        settings["first_position"] = 0
    clicked = columns.pop("clicked", None)
    settings |= group.settings(log)
    settings["columns"] = {
        name: column for name, column in columns.items() if normalize_name(column) != normalize_name(name)
    }
    if clicked and is_combined and "where" not in settings:
        settings["columns"]["clicked"] = clicked
    return settings


def _declare_absent_columns(columns_by_log: dict[str, set[str]], findings: Findings) -> None:
    """Declare absent the page view columns that are missing and can be omitted."""
    if not {"item_id", "item_ids"} & (page_columns := columns_by_log.get("page_views", set())):
        return
    is_combined = "clicked" in findings.logs.get("clicks", {}).get("columns", {})
    # If clicks have a request_id, page views must have one too, under an unrecognised name.
    present = {
        "request_id": "request_id" in page_columns | columns_by_log.get("clicks", set()),
        "user_id": "user_id" in page_columns | columns_by_log.get("clicks", set()) or not is_combined,
        "position": {"position", "item_ids"} & page_columns,
    }
    for name in [name for name in ASSUMPTIONS if not present[name]]:
        findings.logs["page_views"]["columns"][name] = ""
        if name == "user_id":
            findings.logs["clicks"]["columns"][name] = ""
        findings.notes.append(f"No column of page_views looks like {name}, so {ASSUMPTIONS[name]}.")


def _unclear_clicks(by_log: dict[str, list[FileGroup]], unused: list[FileGroup]) -> list[str]:
    """Why there are no clicks, or why some of their rows may be no clicks."""
    problems = []
    for group in by_log.get("clicks") or [*by_log.get("page_views", []), *unused]:
        column = group.columns().get("event")
        kinds = sorted(group.values[column] - {""}) if column and group.is_events else []
        if len(kinds) > 1 and "clicks" not in group.where and group.hint != "clicks" and "clicked" not in group.known:
            problems.append(
                f"{group.pattern} has several kinds of event ({column} is {', '.join(kinds[:10])}), and none is named "
                f'like a click. Say which with where = {{ {column} = "..." }} under each log.'
            )
        elif group in unused and group.lacks_header:
            problems.append(
                f"{group.pattern} seems to have no header. Name it as `files` under its log, with its columns in order "
                'as header = ["user_id", "item_id", ...].'
            )
        elif group in unused:
            problems += group.errors[:1]
    return problems


def _note_missing_inputs(columns_by_log: dict[str, set[str]], findings: Findings) -> None:
    if "clicks" not in columns_by_log:
        findings.problems.append(
            "No files look like clicks. Name them as `files` under [logs.clicks]; if they are the impressions, also "
            'set clicked = "the column that says so" under [logs.clicks.columns].'
        )
        return
    if "page_views" not in columns_by_log:
        findings.notes.append(
            "No page views: you get the graph and each user's history, but no page context, CTRs, samples or models."
        )
    elif "candidates" not in columns_by_log:
        findings.notes.append("No candidates: DCIN trains without the pre-ranking list.")
    if not any("query" in names for names in columns_by_log.values()):
        findings.notes.append("No queries: sessions are split by time alone, and models read no query terms.")
    missing = [log for log in ID_COLUMNS if log not in columns_by_log]
    findings.notes += [f"No {log}: they are known by id and behaviour alone." for log in missing]
