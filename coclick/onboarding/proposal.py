"""Choosing each log's files, and proposing its settings."""

from typing import Any

from coclick.ingest.columns import LAYOUTS, normalize_name
from coclick.onboarding.file_group import FileGroup
from coclick.onboarding.findings import Findings
from coclick.onboarding.synonyms import ID_COLUMNS

ASSUMED = {
    "request_id": "what one user saw at one instant is taken for a page",
    "position": "every item is taken to stand first, and position bias is not learned",
}


def propose(families: list[FileGroup], findings: Findings) -> None:
    chosen = {log: best for log in LAYOUTS if (best := _choose(log, families))}
    for log, best in chosen.items():
        findings.logs[log] = _settings_of(log, best, is_combined=best[0] in chosen.get("page_views", []))
        if log not in ID_COLUMNS and "time_format" not in findings.logs and (form := best[0].time_format()):
            findings.logs[log]["time_format"] = form
    has = {log: set(best[0].columns(log)) for log, best in chosen.items()}
    _do_without(has, findings)
    _say_what_is_left_out(has, findings)
    if unused := [family.pattern for family in families if not any(family in best for best in chosen.values())]:
        findings.notes.append(f"Not used: {', '.join(unused[:10])}. To use one, name it as `files` under its log.")


def _choose(log: str, families: list[FileGroup]) -> list[FileGroup]:
    """The folder of the log's name, else all that are named like it, else the one whose columns fit."""
    offers = [family for family in families if log in family.logs()]
    return (
        [family for family in families if family.pattern == log]
        or [family for family in offers if family.named == log]
        or [family for family in offers if len(family.logs()) > 1]
        or (offers if len(offers) == 1 else [])
    )


def _settings_of(log: str, families: list[FileGroup], is_combined: bool) -> dict[str, Any]:
    family = families[0]
    columns = family.columns(log)
    stated: dict[str, Any] = {"files": [each.pattern for each in families]} if family.pattern != log else {}
    if log in family.where and (family.pattern != log or len(family.where) > 1):
        stated["where"] = family.where[log]
        if {"item_ids", "item_id"} <= columns.keys() and "position" not in columns:
            columns["item_id"] = ""  # it belongs to the clicks in the same files
    if log == "page_views" and "0" in family.values.get(columns.get("position", ""), ()):
        stated["first_position"] = 0
    clicked = columns.pop("clicked", None)
    stated["columns"] = {
        name: column for name, column in columns.items() if normalize_name(column) != normalize_name(name)
    }
    if clicked and is_combined and "where" not in stated:
        stated["columns"]["clicked"] = clicked
    return stated


def _do_without(has: dict[str, set[str]], findings: Findings) -> None:
    """Declare absent what page views can do without."""
    if not {"item_id", "item_ids"} & (shown := has.get("page_views", set())):
        return
    # Clicks that name a request show that the pages' column has only gone unrecognised.
    present = {
        "request_id": "request_id" in shown | has.get("clicks", set()),
        "position": {"position", "item_ids"} & shown,
    }
    for name in [name for name in ASSUMED if not present[name]]:
        findings.logs["page_views"]["columns"][name] = ""
        findings.notes.append(f"No column of page_views looks like {name}, so {ASSUMED[name]}.")


def _say_what_is_left_out(has: dict[str, set[str]], findings: Findings) -> None:
    if "clicks" not in has:
        findings.problems.append(
            "No files look like clicks. Name them as `files` under [logs.clicks]; if they are the impressions, also "
            'set clicked = "the column that says so" under [logs.clicks.columns].'
        )
        return
    if "page_views" not in has:
        findings.notes.append(
            "No page views: you get the graph and each user's history, but no page context, CTRs, samples or models."
        )
    elif "candidates" not in has:
        findings.notes.append("No candidates: DCIN learns without its view of the pre-ranking list.")
    if not any("query" in names for names in has.values()):
        findings.notes.append("No queries: sessions are cut by time alone, and models read no query terms.")
    findings.notes += [f"No {log}: they are known by id and behaviour alone." for log in ID_COLUMNS if log not in has]
