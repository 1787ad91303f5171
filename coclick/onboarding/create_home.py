"""Making a new home, with a coclick.toml that fits the logs."""

import glob
import tempfile
from pathlib import Path

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.ingest.files import files_under, objects_under
from coclick.ingest.parsing.times import define_parsers
from coclick.onboarding.discovery import FileGroups, discover
from coclick.onboarding.file_group import FileGroup
from coclick.onboarding.findings import Findings
from coclick.onboarding.proposal import propose
from coclick.onboarding.settings_file import as_comments, load_draft, require_no_home, write_settings
from coclick.onboarding.trial import try_out
from coclick.settings import Settings


def create_home(
    folder: Path, logs: Path | str, timezone: str = "UTC", declarations: str = "", **log_options: str | None
) -> Findings:
    """Write coclick.toml for a folder of logs, one file or a URL. `log_options` are keys of [logs].

    Without `declarations`, it lists the unused columns as comments.
    """
    folder = folder.expanduser().resolve()
    require_no_home(folder)
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        findings = Findings({"path": str(logs), **{key: value for key, value in log_options.items() if value}})

        def draft_settings() -> Settings:
            write_settings(draft, timezone, findings.logs)
            return load_draft(draft)

        location = draft_settings().logs.path
        root, groups = _on_disk(location, folder) if isinstance(location, Path) else _in_bucket(location, draft)
        if not any(groups.values()):
            raise CoclickError(f"There are no files in {logs}. Point --logs at the folder that holds your logs.")
        findings.logs["path"] = str(root)
        with connect(settings := draft_settings()) as engine:
            define_parsers(engine, settings)
            propose([FileGroup(engine, *group, settings.logs.encoding) for group in groups.items()], findings)
            try_out(engine, draft_settings(), findings, cache_dir=draft)
    if isinstance(root, Path) and root.is_relative_to(folder):
        findings.logs["path"] = str(root.relative_to(folder))
    write_settings(folder, timezone, findings.logs, declarations=declarations or as_comments(findings.unused))
    return findings


def _on_disk(logs: Path, home: Path) -> tuple[Path | str, FileGroups]:
    logs = logs.expanduser().resolve()
    if home.is_relative_to(logs):
        raise CoclickError(
            f"The home cannot be inside the logs, {logs}, which Coclick only reads. Name another folder."
        )
    if logs.is_file():
        return logs.parent, {(pattern := glob.escape(logs.name)): files_under(logs.parent, [pattern], "")}
    return logs, discover(files_under(logs, ["*"], ""))


def _in_bucket(url: str, cache_dir: Path) -> tuple[Path | str, FileGroups]:
    parent, _, name = url.rpartition("/")
    if (files := objects_under(url, ["*"], "", cache_dir)) or parent == "s3:/":
        return url, discover(files)
    return parent, {(pattern := glob.escape(name)): objects_under(parent, [pattern], "", cache_dir)}
