"""What the sources of tables share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.errors import CoclickError, Unavailable
from coclick.ingest.files import NOTHING_STORED
from coclick.utils.files import atomic_write
from coclick.utils.urls import without_password


@contextmanager
def reading(source: str, *secrets: str) -> Iterator[None]:
    """Turn any error of a source's library into one that names the source, and holds no password."""
    try:
        yield
    except CoclickError:
        raise
    except Exception as error:
        lines = str(getattr(error, "orig", None) or error).strip().splitlines() or [type(error).__name__]
        cause = without_password(lines[0])
        for secret in filter(None, secrets):
            cause = cause.replace(secret, "***")
        raise Unavailable(
            f"Cannot read {source}: {cause.rstrip('. ')}. Fix that, and run again{NOTHING_STORED}"
        ) from None


def part_name(folder: PurePosixPath, table_location: str, file_location: str) -> str:
    """A data file's path below logs.path. One that is kept outside its table's folder counts as inside."""
    return str(folder / file_location.removeprefix(table_location).rpartition("://")[2].lstrip("/"))


def write_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with atomic_write(path) as draft, pq.ParquetWriter(draft, schema, use_dictionary=False) as writer:
        for batch in batches:
            writer.write_batch(batch.cast(schema))
