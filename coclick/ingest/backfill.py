"""Reading newly declared columns from files that were read before. It fills in stored rows, and never adds one."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from coclick.engines.parallel import ParallelMap
from coclick.ingest.columns import column_index
from coclick.ingest.declared import recipe_of
from coclick.ingest.deduplication import join_declared
from coclick.ingest.events import BYTES_PER_ROW, EventIngest
from coclick.ingest.files import LogFile
from coclick.ingest.readers import read
from coclick.storage.records import Delivery
from coclick.utils.progress import progress_bar


def backfill(events: EventIngest, files: Sequence[tuple[LogFile, Delivery]], parallel_map: ParallelMap | None) -> None:
    """Run after events.finish(). The days that it changes join events.written."""
    wanted = {}
    for number, (file, record) in enumerate(files, 1):
        if _has_unread_column(events, file, record):
            wanted[number] = file
        else:
            events.history.set_declared(record, {column.key: None for column in events.declared} | record.declared)
    staged: Counter[date] = Counter(
        dict.fromkeys(filter(events.has_stale_column, events.lake.partitions[events.log]), 0)
    )
    with progress_bar(f"Reading new columns of {events.log}", sum(file.size for file in wanted.values())) as advance:
        for batch in events.staging.add(wanted, parallel_map):
            for number, summary in batch.items():
                events.history.set_declared(files[number - 1][1], events.record_readings(summary))
                staged.update(summary.days)
                advance(summary.file.size)
            if staged.total() * BYTES_PER_ROW > events.engine.memory_bytes:
                _fill(events, staged)
    _fill(events, staged)


def _has_unread_column(events: EventIngest, file: LogFile, record: Delivery) -> bool:
    unread = [column.origin for column in events.declared if column.key not in record.declared]
    with read(events.engine, file, events.settings) as reader:
        return any(column_index(name, reader.header) is not None for name in unread)


def _fill(events: EventIngest, staged: Counter[date]) -> None:
    lake, log = events.lake, events.log
    values = ", ".join(
        f"{column.merged(f'stored.{column.name}', f'declared.{column.name}')} AS {column.name}"
        for column in events.declared
    )
    for day in sorted(staged):
        draft = events.written.get(day)
        if previous := draft or lake.partitions[log].get(day):
            events.expose_stored(previous)
            rows = f"(FROM {events.staging.table} WHERE reason IS NULL AND {events.day_filter(day)})"
            query = (
                f"SELECT stored.* REPLACE ({values}) FROM stored {join_declared('stored', rows, log, events.declared)}"
            )
            events.written[day] = partition = lake.write(events.engine, log, day, query)
            # The tables that read a new column are rebuilt because their queries change. The others are still right.
            partition.lineage_digest, partition.recipe = previous.lineage_digest, recipe_of(events.declared)
            lake.discard([draft] if draft else [])
    staged.clear()
    events.staging.clear()
