"""Making a ready home from files in someone else's format. Each importer rewrites them as ordinary logs."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from coclick.checks.calendar import row_counts
from coclick.engines.duckdb import Engine, connect
from coclick.errors import CoclickError
from coclick.ingest.attributes import AttributeIngest, by_snapshot
from coclick.ingest.logged_days import logged_days
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.run import ingest
from coclick.ingest.sources import find_files
from coclick.onboarding.importers import avito, metarank, ubi
from coclick.onboarding.importers.conversion import Conversion, Options, Tally
from coclick.onboarding.settings_file import load_draft, write_settings
from coclick.onboarding.trial import attribute_types
from coclick.settings import SETTINGS_FILE, Settings
from coclick.spec.declarations import MAP_TYPES
from coclick.spec.schemas import ATTRIBUTE_LOGS
from coclick.storage.lake import Lake
from coclick.storage.records import Acceptance
from coclick.utils.times import days_between

FORMATS = {"ubi": ubi.convert, "metarank": metarank.convert, "avito": avito.convert}
FEATURES = {"avito": avito.FEATURES}


@dataclass(frozen=True)
class Imported:
    tally: list[Tally]  # every record of the source, once
    rows: dict[str, int]  # ingest's row counts
    gaps: list[date]


def import_home(
    source_format: str, source: Path, folder: Path, timezone: str = "UTC", options: Options | None = None
) -> Imported:
    source, folder = source.expanduser().resolve(), folder.expanduser().resolve()
    if not source.exists():
        raise CoclickError(f"There is no {source}. Name the file or the folder to import.")
    if folder.is_relative_to(source):
        raise CoclickError(f"The home cannot be inside {source}, which Coclick only reads. Name another folder.")
    if folder.exists() and any(folder.iterdir()):
        raise CoclickError(f"{folder} is not empty. Name a new folder for the home.")

    folder.mkdir(parents=True, exist_ok=True)
    # The settings come last, so that a failed import leaves nothing that looks like a home.
    with tempfile.TemporaryDirectory(dir=folder) as name:
        draft = Path(name)
        write_settings(draft, timezone, {"path": "logs"}, FEATURES.get(source_format))
        with connect(settings := load_draft(draft)) as engine:
            define_parsers(engine, settings)
            tally = FORMATS[source_format](Conversion(engine, source, draft / "logs", options or Options()))
            types = {log: _attribute_types(engine, settings, log) for log in ATTRIBUTE_LOGS}
        declared = {log: columns for log, columns in types.items() if columns}
        write_settings(draft, timezone, {"path": "logs", **declared}, FEATURES.get(source_format))
        if not (draft / "logs" / "clicks").exists():
            summary = "; ".join(f"{count:,} {kind} ({outcome})" for kind, outcome, count in tally[:12]) or "nothing"
            hint = "" if source_format == "avito" else ", or name the action with --click"
            raise CoclickError(f"{source} has no clicks. It contains {summary}. Check the format{hint}.")
        for output in ("logs", SETTINGS_FILE):
            (draft / output).rename(folder / output)
    settings = Settings.load(folder)
    return Imported(tally, ingest(settings), _accept_gaps(Lake(settings)))


def _attribute_types(engine: Engine, settings: Settings, log: str) -> dict[str, list[str]]:
    """Those of the newest snapshot's columns that need a declaration."""
    if not (files := find_files(lake := Lake(settings), log, engine.scratch)):
        return {}
    attributes = AttributeIngest(engine, lake, Quarantine(engine, lake), log)
    attributes.stage(list(by_snapshot(files).values())[-1])
    return {name: columns for name, columns in attribute_types(attributes).items() if name not in MAP_TYPES}


def _accept_gaps(lake: Lake) -> list[date]:
    """No more logs will arrive for an export's empty days, so they must not block the days after them."""
    logged = logged_days(lake)
    days = days_between(logged[0], logged[-1]) if logged else []
    logs = [lake.partitions[log] for log in ("clicks", "page_views") if lake.partitions[log]]
    gaps = [day for day in days if not all(day in log for log in logs)]
    reason = "The import has no clicks or no page views for it"
    lake.ledger.save(*(Acceptance(day, reason, row_counts(lake, day)) for day in gaps))
    return gaps
