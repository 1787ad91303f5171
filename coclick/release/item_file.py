"""A generation's item features as one Arrow file, which servers hold in memory."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.spec.feature_views import VIEWS, views_of
from coclick.spec.features import Feature
from coclick.utils.files import atomic_write

BATCH_ROWS = 32_768


def write_items(sources: Sequence[Path], path: Path, features: Sequence[Feature]) -> None:
    columns = ["item_id", *VIEWS["item_neighbors"].features, *views_of(features)["item_profile"].features]
    schema = pa.schema(map(pq.read_schema(sources[0]).field, columns))
    # Half the memory, and no pair is clicked two billion times.
    schema = schema.set(columns.index("neighbor_weights"), pa.field("neighbor_weights", pa.list_(pa.int32())))
    with atomic_write(path) as draft, pa.ipc.new_file(draft, schema) as writer:
        for source in sources:
            with pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                    writer.write_batch(batch.cast(schema))


def has_weights(path: Path) -> bool:
    """Version 0.2.0 left the edges' weights out."""
    with pa.OSFile(str(path)) as file:
        return "neighbor_weights" in pa.ipc.open_file(file).schema.names


def read_items(path: Path) -> pa.Table:
    """Not memory-mapped, since truncating a mapped file would kill the process."""
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
