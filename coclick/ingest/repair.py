"""Rebuilding the lake's copy of the logs from the log files, where it is missing or damaged."""

from datetime import date

from coclick.engines.duckdb import Engine, connect
from coclick.ingest.attributes import AttributeIngest, by_snapshot
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.events import EventIngest
from coclick.ingest.files import LogFile
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.quarantine import Quarantine
from coclick.ingest.staging import MEMORY_SHARE
from coclick.spec.schemas import ATTRIBUTE_LOGS, is_event_log, is_ingested
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.snapshots import is_dated
from coclick.utils.progress import log


def restore_from_logs(lake: Lake, files: dict[str, list[LogFile]], skip_days: set[date]) -> None:
    """A partition stays damaged if the files no longer have its rows."""
    for table, day in sorted(lake.damaged):
        if is_ingested(table) and table in (*files, "quarantine") and (day not in skip_days or table in ATTRIBUTE_LOGS):
            damaged = lake.partitions[table][day]
            with connect(lake.settings, MEMORY_SHARE) as engine:
                define_parsers(engine, lake.settings)
                rebuilt = _rebuild(engine, lake, files, damaged)
            if rebuilt and (rebuilt.version == damaged.version or _is_acceptable(rebuilt, damaged)):
                if rebuilt.version == damaged.version:
                    rebuilt.lineage_digest, rebuilt.built_at = damaged.lineage_digest, damaged.built_at
                rebuilt.recipe = damaged.recipe if table == "quarantine" else rebuilt.recipe
                lake.commit([rebuilt])
                log.warning("The lake's %s of %s were missing or damaged, and have been read again.", table, day)
            elif rebuilt:
                lake.discard([rebuilt])


def _is_acceptable(rebuilt: Partition, damaged: Partition) -> bool:
    """A file may have grown since, or other columns be declared. The quarantine is not worth stopping a run for."""
    has_other_columns = rebuilt.recipe.get("declared") != damaged.recipe.get("declared")
    if has_other_columns and rebuilt.rows == damaged.rows:
        return True
    return rebuilt.table == "quarantine" or (is_event_log(rebuilt.table) and rebuilt.rows > damaged.rows)


def _rebuild(engine: Engine, lake: Lake, files: dict[str, list[LogFile]], damaged: Partition) -> Partition | None:
    table, day = damaged.table, damaged.day
    quarantine, deliveries = Quarantine(engine, lake), Deliveries(lake)

    def stage(log: str, log_files: list[LogFile]) -> EventIngest:
        events = EventIngest(engine, lake, quarantine, log, {day}, deliveries)
        list(events.stage(log_files, {file.name: {day} for file in log_files}))
        return events

    def may_have_day(file: LogFile) -> bool:
        record = deliveries.unchanged(file)
        return not record or not record.days or str(day) in record.days

    if is_event_log(table):
        events = stage(table, list(filter(may_have_day, files[table])))
        events.finish()
        return events.written[day]
    if table in ATTRIBUTE_LOGS:
        snapshot = by_snapshot(files[table]).get(day if is_dated(damaged) else None)
        return (
            AttributeIngest(engine, lake, quarantine, table).write(snapshot, day, is_dated(damaged))[0]
            if snapshot
            else None
        )
    for log_name in filter(is_event_log, files):
        stage(log_name, files[log_name])
    for log_name in ATTRIBUTE_LOGS:
        for snapshot in by_snapshot(files[log_name]).values():
            AttributeIngest(engine, lake, quarantine, log_name).stage(snapshot)
    return lake.write(engine, table, day, "FROM quarantined WHERE day = $day ORDER BY file, line, log")
