"""Making a new home, with a coclick.toml that fits the logs."""

import glob
import tempfile
from pathlib import Path
from typing import Any

from coclick.errors import CoclickError
from coclick.home.discovery import discover
from coclick.home.family import Family
from coclick.home.findings import Findings
from coclick.home.proposing import propose
from coclick.home.settings_file import require_no_home, write_settings
from coclick.home.trial import try_out
from coclick.ingest.files import files_under
from coclick.settings import Settings
from coclick.storage.engine import connect, query_text


def create_home(folder: Path, logs: Path, timezone: str = "UTC", **stated: str | None) -> Findings:
    """Write coclick.toml for a folder of logs, or for one file. `stated` are settings of [logs] that the user gave."""
    folder, logs = folder.expanduser().resolve(), logs.expanduser().resolve()
    require_no_home(folder)
    if folder.is_relative_to(logs):
        raise CoclickError(
            f"The home cannot be inside the logs, {logs}, which Coclick only reads. Name another folder."
        )
    root, pattern = (logs.parent, glob.escape(logs.name)) if logs.is_file() else (logs, "*")
    if not (files := files_under(root, [pattern], "")):
        raise CoclickError(f"There are no files in {logs}. Point --logs at the folder that holds your logs.")

    findings = Findings({"path": str(root), **{key: value for key, value in stated.items() if value}})
    with tempfile.TemporaryDirectory() as trial:

        def so_far() -> Settings:
            write_settings(Path(trial), timezone, findings.logs)
            return Settings.load(trial)

        with connect(settings := so_far()) as engine:
            engine.run(query_text("ingest/parsers"))
            families = {pattern: files} if logs.is_file() else discover(files)
            propose([Family(engine, *family, settings.logs.encoding) for family in families.items()], findings)
            try_out(engine, so_far(), findings)
    path: dict[str, Any] = {"path": str(root.relative_to(folder))} if root.is_relative_to(folder) else {}
    write_settings(folder, timezone, findings.logs | path)
    return findings
