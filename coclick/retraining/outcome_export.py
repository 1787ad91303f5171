"""Which pages' outcomes are known, and each day's positives as a file in the folder of samples."""

from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coclick.spec.features import OutcomeSpec
from coclick.storage.lake import Lake
from coclick.training.data.samples import Period
from coclick.utils.times import shifted

# A day of an outcome's log with less than this share of the usual rows has not arrived.
MIN_SHARE_OF_USUAL = 0.1
POSITIVES = pa.schema({"page_day": pa.date32(), "request_id": pa.string(), "item_id": pa.string()})


def closed_periods(lake: Lake, outcome: OutcomeSpec, days: list[date], settled: datetime) -> list[Period]:
    """The pages before `settled` whose whole window lies in days on which the outcome was logged. Oldest first."""
    built = [day for day in days if day in lake.partitions[outcome.table]]
    logged = _days_with_flag(lake, outcome, built) if outcome.column else _days_with_log(lake, outcome, built)
    periods = []
    for _, run in groupby(enumerate(logged), key=lambda pair: pair[1].toordinal() - pair[0]):
        consecutive = [day for _, day in run]
        start = lake.settings.start_of(consecutive[0]).astimezone(UTC)
        end = lake.settings.end_of(consecutive[-1]).astimezone(UTC) - timedelta(days=outcome.window_days)
        if start < min(end, settled):
            periods.append(Period(start=start, end=min(end, settled)))
    return periods


def write_positives(lake: Lake, outcome: OutcomeSpec, day: date, path: Path) -> None:
    """Those of the day's pages. The lake has them on the days when they became known."""
    parts = [POSITIVES.empty_table()]
    for source in lake.paths(lake.select(outcome.table, shifted(day, range(outcome.window_days + 2)))):
        rows = pq.ParquetFile(source).read(POSITIVES.names).cast(POSITIVES)
        parts.append(rows.filter(pc.equal(rows["page_day"], day)))
    with path.open("wb") as file:
        pq.write_table(pa.concat_tables(parts).drop_columns("page_day"), file)


def _days_with_log(lake: Lake, outcome: OutcomeSpec, days: list[date]) -> list[date]:
    """Where events are rare, a day with none is complete, provided that the log has an earlier day and a later one."""
    rows = {partition.day: partition.rows for partition in lake.select(outcome.log) if partition.rows}
    first, last = min(rows, default=date.max), max(rows, default=date.min)
    counts = {day: rows.get(day, 0) for day in days if first <= day <= last}
    least = int(MIN_SHARE_OF_USUAL * median(counts.values() or [0]))
    return [day for day, count in counts.items() if count >= least]


def _days_with_flag(lake: Lake, outcome: OutcomeSpec, days: list[date]) -> list[date]:
    """Only a day with no positives needs a look at its logs."""

    def has_flag(path: Path) -> bool:
        flags = pq.ParquetFile(path).read([outcome.log_column])
        return any(column.null_count < len(column) for column in flags.columns)

    return [
        day
        for day in days
        if lake.partitions[outcome.table][day].rows
        or any(has_flag(path) for log in ("clicks", "page_views") for path in lake.paths(lake.select(log, [day])))
    ]
