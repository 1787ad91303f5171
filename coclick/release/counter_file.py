"""A generation's counters that are not by user, as one Arrow file. Each record batch names its counter."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.release.item_file import BATCH_ROWS
from coclick.utils.files import atomic_write

SCHEMA = pa.schema({"key": pa.string(), "counter": pa.list_(pa.float64())})


def write_counters(sources: Mapping[str, Sequence[Path]], path: Path) -> None:
    """`sources` has each counter's lake files, by its name."""
    write_batches({name: _lake_batches(paths) for name, paths in sources.items()}, path)


def write_batches(counters: Mapping[str, Iterable[pa.RecordBatch]], path: Path) -> None:
    with atomic_write(path) as draft, pa.ipc.new_file(draft, SCHEMA) as writer:
        for name in sorted(counters):
            for batch in counters[name]:
                writer.write_batch(batch.cast(SCHEMA), custom_metadata={"name": name})


def _lake_batches(paths: Sequence[Path]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=SCHEMA.names, use_threads=False)


def read_counters(path: Path) -> dict[str, pa.Table]:
    """A counter with no keys is left out."""
    batches = defaultdict(list)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for batch, metadata in map(reader.get_batch_with_custom_metadata, range(reader.num_record_batches)):
            batches[metadata[b"name"].decode()].append(batch)
    return {name: pa.Table.from_batches(parts) for name, parts in batches.items()}
