"""Making a new home, with a coclick.toml that fits the logs."""

import json
import statistics
import tempfile
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from string import Template

from coclick.errors import CoclickError
from coclick.ingest.columns import ATTRIBUTE_LOGS, EVENT_LOGS, Columns
from coclick.ingest.events import EventIngest
from coclick.ingest.files import find_files
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.readers import read
from coclick.progress import track
from coclick.settings import SETTINGS_FILE, Settings
from coclick.storage.engine import connect, query_text
from coclick.storage.lake import Lake

TEMPLATE = Template((files("coclick") / "settings_template.toml").read_text(encoding="utf-8"))


def create_home(folder: Path, logs: Path, timezone: str = "UTC") -> tuple[dict[str, int], list[str]]:
    """Write coclick.toml. Gives the number of files in each log, and what must be mended before a first run."""
    folder, logs = folder.expanduser().resolve(), logs.expanduser().resolve()
    if (folder / SETTINGS_FILE).exists():
        raise CoclickError(f"{folder} is a home already. Edit its {SETTINGS_FILE}, or name another folder.")
    if folder.is_relative_to(logs):
        raise CoclickError(
            f"The home cannot be inside the logs, {logs}, which Coclick only reads. Name another folder."
        )
    found = {log: len(find_files(logs, log)) for log in (*EVENT_LOGS, *ATTRIBUTE_LOGS)}
    for log in ("clicks", "page_views"):
        if not found[log]:
            raise CoclickError(f"There are no files in {logs / log}. --logs must hold clicks/ and page_views/.")

    def text(path: Path, start: date | None) -> str:
        # A JSON string is a TOML string too.
        values = {"path": json.dumps(str(path), ensure_ascii=False), "timezone": json.dumps(timezone)}
        return TEMPLATE.substitute(values, start=f"start = {start}" if start else "# start = 2026-01-01")

    with tempfile.TemporaryDirectory() as trial:
        Path(trial, SETTINGS_FILE).write_text(text(logs, None), encoding="utf-8")
        start, problems = _inspect(Settings.load(trial))
    folder.mkdir(parents=True, exist_ok=True)
    path = logs.relative_to(folder) if logs.is_relative_to(folder) else logs
    (folder / SETTINGS_FILE).write_text(text(path, start), encoding="utf-8")
    return found, problems


def _inspect(settings: Settings) -> tuple[date | None, list[str]]:
    """The first day of the clicks, and the first fault in each log."""
    problems = []
    with connect(settings) as engine:
        engine.run(query_text("ingest/parsers"))
        lake = Lake(settings)
        clicks = EventIngest(engine, lake, Quarantine(engine, lake), "clicks")
        for log in (*EVENT_LOGS, *ATTRIBUTE_LOGS):
            files = find_files(settings.logs_path, log)
            try:
                for file in track(files if log == "clicks" else files[:1], f"Looking at {log}"):
                    if log == "clicks":
                        clicks.stage(file)
                    else:
                        with read(engine, file, Columns(settings, log), settings.logs.encoding):
                            pass
            except CoclickError as error:
                problems.append(str(error))
        counts = dict(engine.rows(f"SELECT day, count(*) FROM {clicks.staged} WHERE reason IS NULL GROUP BY day"))
    return (None if problems else _first_real_day(counts)), problems


def _first_real_day(counts: dict[date, int]) -> date | None:
    """A few events with a gap after them are strays from a wrong clock, not the start of the logs."""
    if not counts:
        return None
    usual = statistics.mean(counts.values())
    first = min(day for day, clicks in counts.items() if clicks >= usual / 2)
    while first - timedelta(days=1) in counts:
        first -= timedelta(days=1)
    return first
