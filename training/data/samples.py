"""A folder of samples: Parquet files by day, and samples.json, which says what to learn from them and how."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import ClassVar
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from coclick.errors import CoclickError
from coclick.settings.learning import Training, Variant
from coclick.settings.tables import Features
from coclick.spec.features import Feature, OutcomeSpec
from coclick.training.data.base_rates import BaseRates
from coclick.training.model_card import MODEL_FILES
from coclick.utils.arrow import as_array, hash_buckets
from coclick.utils.checksums import is_readable
from coclick.utils.files import write_file
from coclick.utils.numbered_ids import IDS, read_ids, with_ids
from coclick.utils.times import UNIX_EPOCH, epoch_microseconds

MANIFEST = "samples.json"

# Read as dictionaries, so that each distinct id is looked up once.
ITEM_LISTS = {"item_ids", "history", "candidates", "context", "earlier_items", "neighbors"}
# Up to this many items, loading all of a day's is faster than finding which are needed.
MAX_ITEMS_IN_MEMORY = 1_000_000
# Each file in use keeps its ids in memory.
SHUFFLED_FILES = 4
# A warm start's second epoch replays about this many rows that its parent was trained on.
REPLAYED_ROWS = 40_000


class SampleDay(BaseModel):
    day: date
    samples: list[str]
    items: list[str]  # the item features of the day before
    positives: dict[str, str] = {}  # by outcome: the impressions of the day's pages that had it

    @property
    def files(self) -> list[str]:
        return [*self.samples, *self.items, *self.positives.values()]


class Period(BaseModel, frozen=True):
    """Pages with `start` <= event time < `end`."""

    start: datetime
    end: datetime

    columns: ClassVar = ["event_time"]

    def contains(self, pages: pa.Table) -> np.ndarray:
        times = as_array(pages["event_time"]).cast(pa.int64()).to_numpy()
        return (epoch_microseconds(self.start) <= times) & (times < epoch_microseconds(self.end))


class SampledPeriod(Period, frozen=True):
    """Only the pages of a share of the users, so that each user's day stays whole."""

    share: float

    columns: ClassVar = ["event_time", "user_id", "request_id"]

    def contains(self, pages: pa.Table) -> np.ndarray:
        if self.share == 1:
            return super().contains(pages)
        buckets = hash_buckets(pc.coalesce(pages["user_id"], pages["request_id"]), 2**32)
        return super().contains(pages) & (buckets < self.share * 2**32)


def within(periods: Iterable[Period], start: datetime = UNIX_EPOCH, end: datetime | None = None) -> list[Period]:
    """The parts of the periods between two times."""
    parts = (Period(start=max(each.start, start), end=min(each.end, end or each.end)) for each in periods)
    return [part for part in parts if part.start < part.end]


def union(periods: Iterable[Period]) -> list[Period]:
    """The same pages, in periods that do not overlap. Oldest first."""
    merged: list[Period] = []
    for period in sorted(periods, key=lambda period: period.start):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(start=merged[-1].start, end=max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


class Split(BaseModel, frozen=True):
    training: Period
    validation: Period  # chooses the best epoch, and is then trained on too
    holdout: Period  # only the gate reads it

    @property
    def earlier(self) -> Period:
        """What the parent of a warm start was trained on."""
        return Period(start=UNIX_EPOCH, end=self.training.start)

    @property
    def learned(self) -> Period:
        return Period(start=self.training.start, end=self.validation.end)


class OutcomeSplit(BaseModel, frozen=True):
    """An outcome's labels are known later than the clicks, so its pages are split at times of their own."""

    closed: list[Period] = []  # the pages whose labels are known, oldest first
    learned: list[Period] = []  # those that the parent has not learned, up to the holdout
    level: list[Period] = []  # the newest before the holdout, on which the head's level is fitted
    holdout: list[Period] = []
    rate: float  # among the `level` pages

    @property
    def before_holdout(self) -> list[Period]:
        return within(self.closed, end=self.holdout[0].start if self.holdout else None)


class Manifest(BaseModel):
    model: str
    parent: str | None = None  # the folder of the model to warm-start from
    days: list[SampleDay]
    split: Split
    base_rates: BaseRates = BaseRates()
    replays: bool = False  # whether a warm start tries a second epoch
    features: Features
    inputs: list[Feature] = []
    outcomes: list[OutcomeSpec] = []
    outcome_splits: dict[str, OutcomeSplit] = {}
    timezone: ZoneInfo = ZoneInfo("UTC")
    training: Training


@dataclass(frozen=True)
class Chunk:
    """The pages of one row group that fall in a period: as much as training holds in memory at once."""

    day: SampleDay
    path: Path
    row_group: int
    period: Period
    # Both count the entire row group, so they are upper bounds.
    max_pages: int
    rows: int
    has_click_labels: bool = True  # not where a warm start returns to pages only for their outcomes

    def read(self, columns: list[str]) -> pa.Table:
        """Those of the columns that the file has."""
        pages = _open(self.path).read(self.row_group, [*self.period.columns, *columns])
        return pages if (inside := self.period.contains(pages)).all() else pages.filter(inside)


class SampleFile:
    """What all the chunks of a file share. Its ids are numbered, unless an earlier Coclick wrote it."""

    def __init__(self, path: Path) -> None:
        self.path, self.metadata, self.text_lists = path, pq.read_metadata(path), _id_lists(path)
        self.schema = self.metadata.schema.to_arrow_schema()

    def read(self, row_group: int, columns: list[str]) -> pa.Table:
        # A reader holds no file open, so threads do not wait for each other.
        with pq.ParquetFile(self.path, metadata=self.metadata, read_dictionary=self.text_lists) as file:
            rows = file.read_row_group(row_group, _present(self.schema, columns), use_threads=False)
        return with_ids(rows, ITEM_LISTS, self.ids) if IDS in self.schema.names and ITEM_LISTS & set(columns) else rows

    @cached_property
    def ids(self) -> pa.Array:
        return read_ids(self.path)


def _open(path: Path) -> SampleFile:
    status = path.stat()
    return _open_version(path, status.st_ino, status.st_mtime_ns)


@lru_cache(2 * SHUFFLED_FILES)
def _open_version(path: Path, *version: int) -> SampleFile:
    return SampleFile(path)


def shuffled(chunks: list[Chunk], random: np.random.Generator) -> list[Chunk]:
    """Days stay in order. Within a day, the chunks of a few files at a time are shuffled."""
    order: list[Chunk] = []
    for day in (list(day) for _, day in groupby(chunks, key=lambda chunk: chunk.day.day)):
        drawn = [day[index] for index in random.permutation(len(day))]
        turns = {path: n // SHUFFLED_FILES for n, path in enumerate(dict.fromkeys(chunk.path for chunk in drawn))}
        order += sorted(drawn, key=lambda chunk: turns[chunk.path])
    return order


def chunks(root: Path, days: list[SampleDay], period: Period) -> list[Chunk]:
    """The chunks that hold a period's pages, oldest first."""
    overlapping = []
    for day in days:
        for path in (root / name for name in day.samples):
            metadata = pq.read_metadata(path)
            columns = [column.path.split(".")[0] for column in metadata.schema]
            for number in range(metadata.num_row_groups):
                group = metadata.row_group(number)
                times = group.column(columns.index("event_time")).statistics
                rows = group.column(columns.index("labels")).num_values
                if group.num_rows and times.min < period.end and times.max >= period.start:
                    overlapping.append(Chunk(day, path, number, period, group.num_rows, rows))
    return overlapping


def read_items(paths: list[Path], columns: list[str] | None = None) -> pa.Table:
    """Those of the columns that the files have."""
    columns = columns and present_columns(paths, columns)
    return pa.concat_tables(pq.ParquetFile(path, read_dictionary=_id_lists(path)).read(columns) for path in paths)


def present_columns(paths: list[Path], columns: list[str]) -> list[str]:
    """The files of one partition share a schema. It lacks a feature that was declared after they were written."""
    return _present(pq.read_schema(paths[0]), columns)


def _present(schema: pa.Schema, columns: list[str]) -> list[str]:
    names = set(schema.names)
    return [column for column in dict.fromkeys(columns) if column in names]


def _id_lists(path: Path) -> list[str]:
    leaves = (leaf for leaf in pq.read_metadata(path).schema if leaf.physical_type == "BYTE_ARRAY")
    return [leaf.path for leaf in leaves if leaf.path.split(".")[0] in ITEM_LISTS]


@dataclass(frozen=True)
class SampleFolder:
    root: Path
    manifest: Manifest

    @classmethod
    def open(cls, root: Path) -> SampleFolder:
        if not (root / MANIFEST).is_file():
            raise CoclickError(f"{root} is not a folder of samples: it has no {MANIFEST}.")
        return cls(root, Manifest.model_validate_json((root / MANIFEST).read_bytes()))

    @classmethod
    def is_intact(cls, root: Path) -> bool:
        if not is_readable(root / MANIFEST):
            return False
        manifest = cls.open(root).manifest
        names = [name for day in manifest.days for name in day.files]
        names += [f"{manifest.parent}/{name}" for name in MODEL_FILES if manifest.parent]
        return all(map(is_readable, [*map(root.joinpath, names), *root.glob("*.json")]))

    def save(self) -> None:
        write_file(self.root / MANIFEST, self.manifest.model_dump_json(indent=2).encode())

    def chunks(self, *periods: Period) -> list[Chunk]:
        return [chunk for period in periods for chunk in chunks(self.root, self.manifest.days, period)]

    def item_paths(self, day: SampleDay) -> list[Path]:
        return [self.root / name for name in day.items]

    def items(self, day: SampleDay, columns: list[str] | None = None) -> pa.Table:
        return read_items(self.item_paths(day), columns)

    def item_count(self, day: SampleDay) -> int:
        return sum(pq.read_metadata(path).num_rows for path in self.item_paths(day))

    def item_batches(self, day: SampleDay, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for path in self.item_paths(day):
            with pq.ParquetFile(path) as file:
                yield from file.iter_batches(MAX_ITEMS_IN_MEMORY, columns=_present(file.schema_arrow, columns))

    def for_model(self, name: str, seed: int | None = None, **network: object) -> SampleFolder:
        """The same samples, for another model that starts from scratch, with some network settings changed."""
        return self.for_variant(Variant.model_validate({"model": name, "network": network}), seed)

    def for_variant(self, variant: Variant, seed: int | None = None) -> SampleFolder:
        training = self.manifest.training.changed_by(variant)
        training = training if seed is None else training.model_copy(update={"seed": seed})
        changes = {"model": variant.model, "parent": None, "training": training}
        return SampleFolder(self.root, self.manifest.model_copy(update=changes))
