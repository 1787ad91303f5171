"""Moving the servers' request logs from the online store into served/KIND/DAY/ in the home."""

import hashlib
import zlib
from collections import Counter, defaultdict
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.online.base import OnlineStore
from coclick.serving.events import require_plausible
from coclick.serving.request_log import read_batch
from coclick.settings import Settings
from coclick.storage.forgotten import ForgottenUsers
from coclick.storage.home_files import home_files
from coclick.utils.checksums import is_readable
from coclick.utils.files import atomic_write
from coclick.utils.progress import log
from coclick.utils.times import from_epoch_microseconds

TEXT = pa.string()
_COMMON = {"event_time": pa.timestamp("us", "UTC"), "user_id": TEXT, "release": TEXT, "release_day": TEXT}
KINDS = {
    "lookups": pa.schema(
        _COMMON
        | {"freshness": TEXT, "items": pa.list_(TEXT), "fingerprints": pa.map_(TEXT, pa.int32())}
        # The parts of counters' keys that the request gave, and for a ranking the declared fields that it was sent.
        | {"keys": pa.map_(TEXT, TEXT), "fields": pa.list_(TEXT)}
    ),
    "answers": pa.schema(_COMMON | {"test": TEXT, "arm": TEXT, "model": TEXT, "request_id": TEXT}),
    # The click probabilities of the model that answered, and of a shadow model.
    "shadow": pa.schema(
        _COMMON
        | {"request_id": TEXT, "items": pa.list_(TEXT), "model": TEXT, "scores": pa.list_(pa.float32())}
        | {"shadow": TEXT, "shadow_scores": pa.list_(pa.float32()), "milliseconds": pa.float32()}
    ),
}
ROW_TYPES = {kind: pa.struct(schema) for kind, schema in KINDS.items()}
BATCHES_PER_DRAIN = 500


def collect(settings: Settings, store: OnlineStore, forgotten: ForgottenUsers) -> None:
    """A killed run may store a batch twice, so readers must deduplicate."""
    for batches in store.request_log.drain(BATCHES_PER_DRAIN):
        groups = defaultdict(list)
        for entry in (entry for batch in batches for entry in _entries(batch)):
            try:
                require_plausible(time := from_epoch_microseconds(entry["event_time"]))
                date.fromisoformat(entry["release_day"])
                pa.scalar(entry, ROW_TYPES[entry["kind"]])
                if not (forgotten.digests and forgotten.has(entry["user_id"])):
                    groups[entry["kind"], time.astimezone(settings.timezone).date()].append(entry)
            except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
                log.warning("Skipped an unreadable request log entry.")
        name = hashlib.sha256(b"".join(batches)).hexdigest()[:16]
        for (kind, day), entries in groups.items():
            with atomic_write(path := served_folder(settings) / kind / str(day) / f"{name}.parquet") as draft:
                pq.write_table(pa.Table.from_pylist(entries, KINDS[kind]), draft, compression="zstd")
            home_files(settings).upload([path])


def _entries(batch: bytes) -> list[Any]:
    """Any client of the store can write a batch, so a malformed one must not stop the run."""
    try:
        return list(read_batch(batch))
    except zlib.error, TypeError, ValueError:
        return [None]


def served_folder(settings: Settings) -> Path:
    return settings.home / "served"


def served_days(settings: Settings, kind: str) -> dict[date, list[str]]:
    """The names of each day's files, which are not fetched."""
    names = defaultdict(list)
    for path in home_files(settings).files(served_folder(settings) / kind):
        if path.suffix == ".parquet":
            names[date.fromisoformat(path.parent.name)].append(path.name)
    return dict(names)


def served_files(settings: Settings, kind: str, day: date | None = None) -> list[Path]:
    """The readable files of a day, or of all."""
    paths = home_files(settings).pull(served_folder(settings) / kind / str(day or ""))
    damaged = [path for path in paths if not is_readable(path)]
    for path in damaged:
        log.warning("%s is damaged and was skipped. Delete it, or `coclick restore` a backup.", path)
    return [path for path in paths if path.suffix == ".parquet" and path not in damaged]


def field_coverage(settings: Settings) -> tuple[Counter[str], int]:
    """How many of the last two days' sampled rankings had each field, by its column, and how many there were."""
    days = list(served_days(settings, "lookups"))[-2:]
    paths = [path for day in days for path in served_files(settings, "lookups", day)]
    columns = (column for path in paths for column in pq.ParquetFile(path).read(["fields"]).columns)
    rankings = [fields for column in columns for fields in column.drop_null().to_pylist()]
    return Counter(chain(*rankings)), len(rankings)
