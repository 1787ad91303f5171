"""Files that no longer have their stored rows: rewritten with other rows, or rotated away before a --reingest."""

from collections.abc import Sequence

from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.ingest.deduplication import key_hash
from coclick.ingest.deliveries import Deliveries
from coclick.ingest.files import LogFile
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, LogCheck, Partition

# A file is rewritten if this share of its rows for a day have been replaced by others.
REWRITTEN_SHARE = 0.05
# A file that is overwritten each night has different late rows each time, but under this share of their day.
MAX_LATE_SHARE = 0.2


def rewritten_rows(engine: Engine, lake: Lake, file: LogFile, stored: Partition, before: int, staged: str) -> int:
    """How many of the `before` rows that a file gave for a day have been replaced by others. 0 if only a few."""
    is_named = file.named_day == stored.day
    if not before or not (is_named or before >= MAX_LATE_SHARE * stored.rows):
        return 0
    engine.expose("stored", file.log, lake.paths([stored]))
    # A file that is overwritten each hour continues where it left off.
    is_within = "true" if is_named else "event_time <= (SELECT max(event_time) FROM stored)"
    kept, added = engine.row(f"""
        SELECT count(*) FILTER (is_stored), count(*) FILTER (NOT is_stored AND {is_within})
        FROM (SELECT event_time, key IN (SELECT {key_hash(file.log)} FROM stored) AS is_stored FROM {staged})""")
    replaced = min(before - kept, added)
    return replaced if replaced >= REWRITTEN_SHARE * before else 0


def require_source_files(
    lake: Lake, deliveries: Deliveries, stored: Partition, files: Sequence[LogFile], read: Sequence[Delivery]
) -> None:
    """Refuse to replace a day if some of its rows came from files that are gone, and no new file replaces them.

    Deleting a file to fix a day that failed its checks is allowed.
    """
    log, day = stored.table, str(stored.day)
    now = {delivery.file: delivery.days.get(day, 0) for delivery in read}
    named = {file.name for file in files if file.named_day == stored.day}
    before = deliveries.rows_by_file(log, stored.day)
    gone = [name for name, rows in before.items() if now.get(name, 0) < MAX_LATE_SHARE * rows and name not in named]
    has_new_file = any(rows and name not in before for name, rows in now.items())
    has_failed = any(check.failures for check in lake.ledger.all(LogCheck, LogCheck.day == stored.day))
    is_emptied = not any(now.values()) and not named
    is_truncated = gone and not has_new_file and not has_failed and sum(now.values()) < stored.rows
    if stored.rows and (is_emptied or is_truncated):
        raise CoclickError(
            f"--reingest would delete stored {log} of {day}: the files now have {sum(now.values()):,} of "
            f"{stored.rows:,} rows{f', without those of {gone[0]}' if gone else ''}. Restore the files, or add "
            "--discard-missing if those rows should go. Nothing was changed."
        )
