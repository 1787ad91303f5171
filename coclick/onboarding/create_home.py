"""Making a new home, with a coclick.toml that fits the logs."""

import glob
import re
import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from pydantic import SecretStr

from coclick.engines.duckdb import Engine, connect
from coclick.errors import CoclickError
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.sources.database import sampled_tables
from coclick.ingest.sources.folders import files_under
from coclick.onboarding.discovery import FileGroups, discover
from coclick.onboarding.file_group import SAMPLED_ROWS, FileGroup
from coclick.onboarding.findings import Findings
from coclick.onboarding.proposal import as_tables, propose
from coclick.onboarding.settings_file import as_comments, load_draft, require_no_home, write_settings
from coclick.onboarding.trial import try_out
from coclick.settings import Settings
from coclick.utils.urls import is_database, without_password

MAX_PROPOSALS = 6


def create_home(
    folder: Path, logs: Path | str, timezone: str = "UTC", declarations: str = "", **log_options: str | None
) -> Findings:
    """Write coclick.toml for a folder of logs, one file, or the URL of either or of a database.

    `log_options` are keys of [logs]. Without `declarations`, it lists the unused columns as comments.
    """
    folder = folder.expanduser().resolve()
    require_no_home(folder)
    database = SecretStr(str(logs)) if is_database(str(logs)) else None
    given = {"database": without_password(str(logs))} if database else {"path": str(logs)}
    given |= {key: value for key, value in log_options.items() if value}
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)

        def draft_settings(findings: Findings) -> Settings:
            if database:
                as_tables(findings)
            write_settings(draft, timezone, findings.logs)
            settings = load_draft(draft)
            return settings.model_copy(update={"logs": settings.logs.model_copy(update={"database": database})})

        settings = draft_settings(findings := Findings(given))
        root, groups = (None, sampled_tables(database, SAMPLED_ROWS, draft)) if database else _files(settings, folder)
        if not any(groups.values()):
            kind = "tables" if database else "files"
            raise CoclickError(f"There are no {kind} in {without_password(str(logs))}. Point --logs at your logs.")
        findings.logs |= {"path": str(root)} if root else {}
        with connect(settings := draft_settings(findings)) as engine:
            define_parsers(engine, settings)
            sampled = [FileGroup(engine, *group, settings.logs.encoding) for group in groups.items()]
            findings = _first_plausible(engine, sampled, findings, draft_settings)
    if isinstance(root, Path) and root.is_relative_to(folder):
        findings.logs["path"] = str(root.relative_to(folder))
    if database and findings.logs["database"] != str(logs):
        findings.notes.append(
            "The password is not stored. Before you run, set COCLICK_LOGS__DATABASE to the whole URL."
        )
    write_settings(folder, timezone, findings.logs, declarations=declarations or as_comments(findings.unused))
    return findings


def _first_plausible(
    engine: Engine, groups: list[FileGroup], given: Findings, draft_settings: Callable[[Findings], Settings]
) -> Findings:
    """Try proposals, each without what spoilt the last. If none works, the first has the likeliest cause."""
    failed: list[Findings] = []
    passed_over: list[str] = []
    while len(failed) < MAX_PROPOSALS:
        by_log = propose(groups, findings := deepcopy(given))
        try_out(engine, settings := draft_settings(findings), findings, cache_dir=settings.home)
        # Dropping a log would end its problems too.
        if not findings.problems and (not failed or findings.files.keys() >= failed[0].files.keys()):
            return replace(findings, notes=passed_over + findings.notes)
        if recipes := [group for group in groups if group.recipe]:
            given = replace(given, notes=[f"The recipe for {recipes[0].recipe} does not fit. {findings.problems[0]}"])
            for group in recipes:
                group.recipe = None
            continue
        failed.append(findings)
        suspects = [(group, group.columns(log).get(name)) for log, name in findings.suspects for group in by_log[log]]
        if not (wrong := {(group, column) for group, column in suspects if column}):
            break
        for group, column in wrong:
            group.reject(column)
        cause = re.split(r"(?<=\.) ", findings.problems[0])[0]
        passed_over.append(f"Tried {', '.join(sorted({column for _, column in wrong}))} first. {cause}")
    return failed[0]


def _files(settings: Settings, home: Path) -> tuple[Path | str, FileGroups]:
    """The root of the logs, which is a single file's folder, and the files."""
    logs, cache_dir = settings.logs.path, settings.home
    if isinstance(logs, Path) and home.is_relative_to(logs := logs.expanduser().resolve()):
        raise CoclickError(
            f"The home cannot be inside the logs, {logs}, which Coclick only reads. Name another folder."
        )
    if (files := files_under(logs, ["*"], "", cache_dir)) or (isinstance(logs, str) and logs.count("/") == 2):
        return logs, discover(files)
    parent, name = (logs.parent, logs.name) if isinstance(logs, Path) else logs.rsplit("/", 1)
    return parent, {(pattern := glob.escape(name)): files_under(parent, [pattern], "", cache_dir)}
