"""The servers' journal, moved out of the online store into served/KIND/DAY/ in the home."""

import hashlib
from collections import defaultdict
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.online.store import OnlineStore
from coclick.serving.journal import read_batch
from coclick.settings import Settings
from coclick.storage.files import replacing
from coclick.storage.forgotten import Erasures

TEXT = pa.string()
_COMMON = {"event_time": pa.timestamp("us", "UTC"), "user_id": TEXT, "release": TEXT, "release_day": TEXT}
KINDS = {
    "lookups": pa.schema(
        _COMMON | {"freshness": TEXT, "items": pa.list_(TEXT), "fingerprints": pa.map_(TEXT, pa.int32())}
    ),
    "answers": pa.schema(_COMMON | {"test": TEXT, "arm": TEXT, "model": TEXT, "request_id": TEXT}),
}
BATCHES_AT_ONCE = 500


def collect(settings: Settings, store: OnlineStore, erasures: Erasures) -> None:
    """A run that is killed may store a batch twice, so readers take distinct rows."""
    for batches in store.drain_journal(BATCHES_AT_ONCE):
        groups = defaultdict(list)
        for entry in (entry for batch in batches for entry in read_batch(batch)):
            day = datetime.fromtimestamp(entry["event_time"] // 10**6, settings.timezone).date()
            if not (erasures.digests and erasures.has(entry["user_id"])):
                groups[entry["kind"], day].append(entry)
        name = hashlib.sha256(b"".join(batches)).hexdigest()[:16]
        for (kind, day), entries in groups.items():
            with replacing(served_folder(settings) / kind / str(day) / f"{name}.parquet") as draft:
                pq.write_table(pa.Table.from_pylist(entries, KINDS[kind]), draft, compression="zstd")


def served_folder(settings: Settings) -> Path:
    return settings.home / "served"


def served_files(settings: Settings, kind: str) -> dict[date, list[Path]]:
    files = defaultdict(list)
    for path in sorted((served_folder(settings) / kind).glob("*/*.parquet")):
        files[date.fromisoformat(path.parent.name)].append(path)
    return dict(files)
