"""Trying proposed settings out on the logs, as ingest would read them."""

import itertools
import statistics
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.attributes import AttributeIngest, by_snapshot
from coclick.ingest.columns import LAYOUTS
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.events import EventIngest
from coclick.ingest.files import LogFile, date_in
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.sources import find_files
from coclick.onboarding.column_types import list_or_decimal, recognise
from coclick.onboarding.findings import Findings
from coclick.onboarding.plausibility import check_labels, check_rows
from coclick.settings import Settings
from coclick.spec.catalog import BUILT_IN_COLUMNS
from coclick.spec.features import identifier_of
from coclick.spec.schemas import EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.utils.progress import pluralize

SHOWN_ROWS = 3
FIRST_DAYS = 14
SAMPLED_ATTRIBUTES = 1000
SAMPLED_BYTES = 50_000_000


def try_out(engine: Engine, settings: Settings, findings: Findings, cache_dir: Path) -> None:
    """Add each log's first rows and first error, the attributes' types, the first day of the clicks, and the sample."""
    lake = Lake(settings)
    quarantine, is_complete = Quarantine(engine, lake), True
    for log in [log for log in LAYOUTS if log in findings.logs]:
        try:
            files = find_files(lake, log, cache_dir)
            findings.files[log] = len(files)
            if log in EVENT_LOGS:
                wanted = _first_and_last_days(files, FIRST_DAYS if log == "clicks" else 1)
                sampled = wanted if log == "clicks" else _within_size(wanted)
                is_complete &= log != "page_views" or len(sampled) == len(wanted)
                _try_events(EventIngest(engine, lake, quarantine, log, set(), Deliveries(lake)), sampled, findings)
            else:
                _try_attributes(AttributeIngest(engine, lake, quarantine, log), files, findings)
        except CoclickError as error:
            findings.problems.append(str(error))
    if not findings.problems and {"clicks", "page_views"} <= findings.files.keys():
        check_labels(engine, findings, is_complete)
    query = """
        SELECT log, reason, count(*), arg_min(file || ', line ' || line, (file, line)) FROM quarantined GROUP BY ALL"""
    for log, reason, rows, first in sorted(engine.rows(query)):
        findings.notes.append(f"{pluralize(rows, 'row')} of {log} seen so far will be quarantined: {reason} ({first}).")


def _try_events(events: EventIngest, files: list[LogFile], findings: Findings) -> None:
    list(events.stage(files, {}))
    rows = events.engine.arrow(f"FROM {events.staging.table} WHERE reason IS NULL LIMIT {SHOWN_ROWS}")
    shown = [name for name in LAYOUTS[events.log].names if name in rows.column_names and name != "context_only"]
    findings.rows[events.log] = rows.select([name for name in shown if rows[name].null_count < len(rows)]).to_pylist()
    check_rows(events.engine, events.log, findings)
    if events.log == "clicks" and events.staged.total():
        findings.logs["start"] = _first_real_day(+events.staged)


def _first_and_last_days(files: list[LogFile], first_days: int) -> list[LogFile]:
    """All of them, if their names have no dates."""
    days = sorted(set(filter(None, (date_in(file.name) for file in files))))
    return [file for file in files if date_in(file.name) not in days[first_days:-1]]


def _within_size(files: list[LogFile]) -> list[LogFile]:
    sizes = itertools.accumulate((file.size for file in files), initial=0)
    return [file for file, before in zip(files, sizes, strict=False) if before < SAMPLED_BYTES]


def _try_attributes(attributes: AttributeIngest, files: list[LogFile], findings: Findings) -> None:
    snapshot = list(by_snapshot(files).values())[-1]
    attributes.stage(snapshot)
    findings.logs[attributes.log] |= (types := attribute_types(attributes))
    for name, values in _sampled_values(attributes).items():
        if name in types.get("numeric", ()) and (example := list_or_decimal(values)):
            findings.notes.append(
                f"Is {name} = {example} a number, or a list? It is read as a number; if it is a list, move {name} "
                f"from `numeric` to `tags` under [logs.{attributes.log}]."
            )
    attributes.log_settings = attributes.log_settings.model_copy(
        update={"categorical": [name for kind, names in types.items() if kind != "numeric" for name in names]}
    )
    rows = attributes.engine.run(f"""
        FROM ({attributes.typed_query(snapshot[0])}) ORDER BY {attributes.key} LIMIT {SHOWN_ROWS}""")
    findings.rows[attributes.log] = [
        {attributes.key: row[attributes.key], **row["categories"], **row["numbers"]}
        for row in rows.to_arrow_table().to_pylist(maps_as_pydicts="strict")
    ]


def _sampled_values(attributes: AttributeIngest) -> dict[str, list[str]]:
    rows = f"FROM latest_rows ORDER BY hash(id) LIMIT {SAMPLED_ATTRIBUTES}"
    entries = f"SELECT unnest(map_keys(cells)) AS name, unnest(map_values(cells)) AS value FROM ({rows})"
    return dict(
        attributes.engine.rows(f"SELECT name, list(value) FROM ({entries}) WHERE NOT is_missing(value) GROUP BY name")
    )


def attribute_types(attributes: AttributeIngest) -> dict[str, list[str]]:
    """The staged snapshot's columns, by type."""
    samples = _sampled_values(attributes)
    types: dict[str, list[str]] = {}
    for column in attributes.columns():
        plain = "numeric" if attributes.is_numeric(column) else "categorical"
        is_free = f"{attributes.log[:-1]}_{identifier_of(column.name)}" not in BUILT_IN_COLUMNS
        types.setdefault((is_free and recognise(column.name, samples.get(column.name, []))) or plain, []).append(
            column.name
        )
    return types


def _first_real_day(counts: Counter[date]) -> date:
    """A few events with a gap after them are outliers from a wrong clock, not the start of the logs."""
    mean_clicks = statistics.mean(counts.values())
    first = min(day for day, clicks in counts.items() if clicks >= mean_clicks / 2)
    while first - timedelta(days=1) in counts:
        first -= timedelta(days=1)
    return first
