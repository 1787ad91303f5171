"""The flat training set: a row for each impression, with its inputs and its labels."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import pyarrow.parquet as pq

from coclick.engines.duckdb import Engine, connect
from coclick.engines.sql import file_literal
from coclick.errors import CoclickError
from coclick.report.inputs import Input, expose_impressions, inputs_of
from coclick.retraining.outcome_export import closed_periods, write_positives
from coclick.settings import Settings
from coclick.spec.features import OutcomeSpec
from coclick.spec.queries import identifier
from coclick.storage.lake import Lake
from coclick.tables.query import require_output
from coclick.utils.files import atomic_write
from coclick.utils.progress import track

BATCH_ROWS = 65_536


def export_training_set(settings: Settings, path: Path, first: date | None = None, last: date | None = None) -> int:
    """Write the built days from `first` to `last`, a batch at a time, and return the number of rows."""
    require_output(settings, path, ".parquet")
    lake, rows = Lake(settings), 0
    built = sample_days(lake)
    if not built:
        raise CoclickError("No day has samples yet. They need page views, and `coclick run` builds them.")
    if not (days := [day for day in built if (first or day) <= day <= (last or day)]):
        raise CoclickError(f"No day in that range has samples. Those from {built[0]} to {built[-1]} do.")
    inputs = [f"{sql} AS {identifier(name)}" for each in inputs_of(lake, days) for name, sql in _columns(each)]
    outcomes = [Labels(lake, outcome) for outcome in lake.catalog.outcomes]
    with connect(settings) as engine, atomic_write(path) as draft, ExitStack() as files:
        for day in track(days, "Exporting"):
            expose_impressions(engine, lake, day)
            labels = [f"{each.sql(engine, day)} AS label_{each.outcome.name}" for each in outcomes]
            columns = ["day, request_id, event_time", *inputs, "label::INTEGER AS label", *labels]
            batches = engine.run(f"SELECT {', '.join(columns)} FROM impressions").to_arrow_reader(BATCH_ROWS)
            if day == days[0]:
                writer = files.enter_context(pq.ParquetWriter(draft, batches.schema, compression="zstd"))
            for batch in batches:
                writer.write_batch(batch)
                rows += len(batch)
    return rows


def sample_days(lake: Lake) -> list[date]:
    return [partition.day for partition in lake.select("samples") if partition.rows]


class Labels:
    """An outcome's labels, by training's own rules."""

    def __init__(self, lake: Lake, outcome: OutcomeSpec) -> None:
        self.lake, self.outcome, days = lake, outcome, sorted(lake.partitions["samples"])
        attribution = timedelta(minutes=lake.settings.features.attribution_minutes)
        self.known = closed_periods(lake, outcome, days, lake.settings.end_of(days[-1]) - attribution) if days else []

    def sql(self, engine: Engine, day: date) -> str:
        """An expression on the day's `impressions`: 1, 0, or NULL where the window is open or was not logged."""
        write_positives(self.lake, self.outcome, day, path := engine.scratch / f"{self.outcome.name}.{day}.parquet")
        positives = f"read_parquet({file_literal(path)}, hive_partitioning = false) AS positives"
        is_same = "positives.request_id = impressions.request_id AND positives.item_id = impressions.item_id"
        is_known = " OR ".join(f"event_time >= '{each.start}' AND event_time < '{each.end}'" for each in self.known)
        return f"CASE WHEN {is_known or 'false'} THEN (EXISTS (FROM {positives} WHERE {is_same}))::INTEGER END"


def _columns(each: Input) -> Iterator[tuple[str, str]]:
    if each.feature and each.feature.labels:
        for number, label in enumerate(each.feature.labels, 1):
            yield f"{each.column}_{label}", f"{each.sql}[{number}]"
        return
    yield each.column, each.sql
    if each.feature and each.feature.reference_column:
        yield each.feature.reference_column, each.feature.reference_column
