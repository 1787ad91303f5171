"""Which ids, terms and attribute values have a vector of their own, and in which row of the one embedding table."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.training.columns import Column, Index, floats, hashed, query_terms, whole
from coclick.training.samples import Period, SampleFolder

NUMBER_BUCKETS = 16
# The buckets' edges are quantiles of about this many values.
ENOUGH_NUMBERS = 1_000_000
# An attribute value that only one item or user has would say no more than its id.
FEWEST_SHARERS = 2


@dataclass(frozen=True)
class Words:
    """The values of an id or a category that have a row, and the day (as an ordinal) on which each was last met."""

    index: Index
    last_seen: np.ndarray


class Vocabulary:
    """Row 0 is padding. Then each field has one row for all its unknown values, followed by those of its known ones.

    Fields are `item`, `user`, `term`, and attributes such as `item_categories/brand` and `user_numbers/age`.
    A field in `buckets` lists no values: they are hashed into that many rows.
    """

    def __init__(
        self, words: dict[str, Words], edges: dict[str, list[float]], buckets: dict[str, int] | None = None
    ) -> None:
        self.words = {name: Words(Index([]), np.empty(0, np.int64)) for name in ("item", "user", "term")} | words
        self.edges, self.buckets = edges, buckets or {}
        sizes = {name: len(field.index) for name, field in self.words.items()}
        sizes |= {name: len(edges) + 1 for name, edges in self.edges.items()}
        self.sizes = dict(sorted((sizes | self.buckets).items()))
        *starts, self.rows = itertools.accumulate((size + 1 for size in self.sizes.values()), initial=1)
        self.unknown = dict(zip(self.sizes, starts, strict=True))

    def rows_of(self, field: str, values: Column) -> np.ndarray:
        if field in self.buckets:
            return self.unknown[field] + 1 + hashed(values, self.buckets[field])
        if field in self.words:
            return self.unknown[field] + 1 + self.words[field].index.find(values)
        numbers = floats(values)
        buckets = np.searchsorted(self.edges[field], numbers, side="right")
        return self.unknown[field] + np.where(np.isnan(numbers), 0, 1 + buckets)

    def fields_of(self, entity: str) -> list[str]:
        return [entity, *(name for name in self.sizes if name.startswith(f"{entity}_"))]

    def bags(self, entity: str, table: pa.Table) -> np.ndarray:
        """For each item or user, the rows whose sum is its vector: its id's, then its attributes'."""
        columns = [self.rows_of(entity, table[f"{entity}_id"])]
        if entity in self.buckets:
            # One that has never been shown would get a stranger's vector, or one that has learned nothing.
            columns[0] = np.where(floats(table[f"{entity}_impressions"]) > 0, columns[0], self.unknown[entity])
        for field in self.fields_of(entity)[1:]:
            column, key = field.split("/", 1)
            columns.append(self.rows_of(field, pc.map_lookup(table[column], key, "first")))
        return np.stack(columns, axis=1).astype(np.int32)

    def rows_in(self, earlier: "Vocabulary") -> tuple[np.ndarray, np.ndarray]:
        """Where each row was in an earlier vocabulary, and whether it is new. A new one stood as unknown, or as 0."""
        rows, new = np.zeros(self.rows, np.int64), np.ones(self.rows, bool)
        new[0] = False
        for field in self.sizes.keys() & earlier.sizes.keys():
            own = slice(self.unknown[field], self.unknown[field] + 1 + self.sizes[field])
            if field in self.words and field not in self.buckets:
                places = np.append(-1, earlier.words[field].index.find(self.words[field].index.values))
            else:
                places = np.arange(-1, self.sizes[field])
            rows[own], new[own] = earlier.unknown[field] + 1 + places, np.append(False, places[1:] < 0)
        return rows, new

    def save(self, path: Path) -> None:
        words = {
            name: {"values": field.index.values.to_pylist(), "last_seen": field.last_seen.tolist()}
            for name, field in self.words.items()
        }
        path.write_text(json.dumps({"words": words, "edges": self.edges, "buckets": self.buckets}), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        saved = json.loads(path.read_bytes())
        words = {
            name: Words(Index(field["values"]), np.array(field["last_seen"], np.int64))
            for name, field in saved["words"].items()
        }
        return cls(words, saved["edges"], saved.get("buckets"))


class Tally:
    """How often each value was met, and last on which day. Its size follows the distinct values, not the samples."""

    def __init__(self) -> None:
        self.parts: list[pa.Table] = []

    def add(self, values: Column, day: date | np.ndarray, counts: np.ndarray | None = None) -> None:
        values = whole(values)
        if pa.types.is_dictionary(values.type):
            values, counts = values.dictionary, np.bincount(values.indices, minlength=len(values.dictionary))
        counts = np.ones(len(values), np.int64) if counts is None else counts.astype(np.int64)
        days = np.full(len(values), day.toordinal()) if isinstance(day, date) else day
        self.parts.append(pa.table({"value": values, "count": counts, "day": days}).filter(counts > 0).drop_null())
        if sum(map(len, self.parts[1:])) > max(len(self.parts[0]), 200_000):
            self.parts = [self.totals()]

    def totals(self) -> pa.Table:
        totals = pa.concat_tables(self.parts).group_by("value").aggregate([("count", "sum"), ("day", "max")])
        return totals.rename_columns({"count_sum": "count", "day_max": "day"}).select(["value", "count", "day"])


@dataclass(frozen=True)
class Survey:
    """What one quick pass over the samples finds, before any is learned."""

    vocabulary: Vocabulary
    rows: int
    clicks: int
    top_position: int
    has_candidates: bool


def survey(folder: SampleFolder, period: Period, earlier: Vocabulary | None) -> Survey:
    """Admit the values met at least `min_count` times, and evict those not met for `evict_days`."""
    settings = folder.manifest.training
    buckets = settings.network.hashed
    tallies: dict[str, Tally] = defaultdict(Tally)
    numbers: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0))
    rows, clicks, top_position, has_candidates = 0, 0, 2**31 - 1, False

    def note(field: str, values: Column, day: date | np.ndarray, counts: np.ndarray | None = None) -> None:
        if field not in buckets:
            tallies[field].add(values, day, counts)

    def note_attributes(entity: str, table: pa.Table, day: date) -> None:
        for column in (f"{entity}_categories", f"{entity}_numbers"):
            maps = whole(table[column])
            for key in pc.unique(maps.keys).to_pylist():
                values = pc.map_lookup(maps, key, "first").drop_null()
                if column.endswith("categories"):
                    note(f"{column}/{key}", values, day)
                elif len(values) and len(kept := numbers[f"{column}/{key}"]) < ENOUGH_NUMBERS:
                    numbers[f"{column}/{key}"] = np.append(kept, floats(values))

    columns = ["item_ids", "positions", "labels", "history", "query", "user_id", "user_impressions"]
    chunks = folder.chunks(period)
    for chunk in chunks:
        day = chunk.day.day
        pages = chunk.read([*columns, "user_categories", "user_numbers", *([] if has_candidates else ["candidates"])])
        labels = whole(pages["labels"]).flatten()
        rows, clicks = rows + len(labels), clicks + labels.true_count
        top_position = int(whole(pages["positions"]).flatten().to_numpy().min(initial=top_position))
        has_candidates = has_candidates or len(whole(pages["candidates"]).flatten()) > 0
        for column in ("item_ids", "history"):
            note("item", whole(pages[column]).flatten(), day)
        # A user is counted by pages, with those of the window before, or a light user would never be admitted.
        earlier_pages = np.nan_to_num(floats(pages["user_impressions"])) * len(pages) / max(len(labels), 1)
        note("user", pages["user_id"], day, np.where(earlier_pages >= settings.min_count, settings.min_count, 1))
        note("term", query_terms(pages["query"])[0], day)
        note_attributes("user", pages, day)

    today = chunks[-1].day.day
    for items in folder.item_batches(
        chunks[-1].day, ["item_id", "item_impressions", "item_categories", "item_numbers"]
    ):
        note("item", items["item_id"], today, floats(items["item_impressions"]))
        note_attributes("item", items, today)

    for field, known in earlier.words.items() if earlier else ():
        note(field, known.index.values, known.last_seen, np.full(len(known.index), settings.min_count + 1))
    words = {}
    for field, tally in tallies.items():
        fewest = FEWEST_SHARERS if "/" in field else settings.min_count
        is_kept = (pc.field("count") >= fewest) & (pc.field("day") > today.toordinal() - settings.evict_days)
        if len(kept := tally.totals().filter(is_kept).sort_by("value")):
            words[field] = Words(Index(whole(kept["value"])), kept["day"].to_numpy())

    # Buckets keep their edges once they have vectors.
    quantiles = np.arange(1, NUMBER_BUCKETS) / NUMBER_BUCKETS
    edges = {field: np.unique(np.quantile(values, quantiles)).tolist() for field, values in numbers.items()}
    vocabulary = Vocabulary(words, edges | (earlier.edges if earlier else {}), buckets)
    return Survey(vocabulary, rows, clicks, top_position, has_candidates)
