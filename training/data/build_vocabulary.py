"""One quick pass over the samples before training, to choose the vocabulary."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.graph.terms import query_terms
from coclick.training.data.samples import Period, SampleFolder
from coclick.training.data.vocabulary import NUMBER_BUCKETS, FieldValues, Vocabulary, input_field
from coclick.training.inputs.clock import MIN_DAYS
from coclick.training.inputs.fitting import InputFitter
from coclick.utils.arrow import Column, Index, as_array, split_by_key, to_floats
from coclick.utils.times import epoch_microseconds

# The buckets' edges are quantiles of about this many values.
QUANTILE_SAMPLE_SIZE = 1_000_000
# An attribute value that only one item or user has would say no more than its id.
MIN_ATTRIBUTE_COUNT = 2


class ValueCounts:
    """Each value's count and the last day it was seen. Memory grows with the distinct values, not the samples."""

    def __init__(self) -> None:
        self.parts: list[pa.Table] = []

    def add(self, values: Column, day: date | np.ndarray, counts: np.ndarray | None = None) -> None:
        values = as_array(values)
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
class SampleSummary:
    vocabulary: Vocabulary
    rows: int
    clicks: int
    top_position: int
    has_candidates: bool


def build_vocabulary(folder: SampleFolder, period: Period, parent: Vocabulary | None) -> SampleSummary:
    """Admit the values seen at least `min_count` times, and evict those not seen for `evict_days`."""
    settings = folder.manifest.training
    buckets = settings.network.hashed
    counters: dict[str, ValueCounts] = defaultdict(ValueCounts)
    numbers: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0))
    rows, clicks, top_position, has_candidates = 0, 0, 2**31 - 1, False
    fitter = InputFitter(folder.manifest.inputs, parent.states if parent else {})

    def count_values(field: str, values: Column, day: date | np.ndarray, counts: np.ndarray | None = None) -> None:
        if field not in buckets:
            counters[field].add(values, day, counts)

    def count_attributes(entity: str, table: pa.Table, day: date) -> None:
        for column in (f"{entity}_categories", f"{entity}_numbers"):
            for key, (_, values) in split_by_key(as_array(table[column])).items():
                if column.endswith("categories"):
                    count_values(f"{column}/{key}", values, day)
                elif len(values) and len(sample := numbers[f"{column}/{key}"]) < QUANTILE_SAMPLE_SIZE:
                    numbers[f"{column}/{key}"] = np.append(sample, to_floats(values))

    def count_inputs(table: pa.Table, day: date, times: np.ndarray, share: float) -> None:
        fitter.sample(table, times, share)
        for field, tokens in fitter.tokens(table):
            count_values(field, tokens, day)

    columns = ["item_ids", "positions", "labels", "history", "query", "user_id", "user_impressions"]
    columns += fitter.columns(of_items=False)
    chunks = folder.chunks(period)
    for chunk in chunks:
        day = chunk.day.day
        pages = chunk.read([*columns, "user_categories", "user_numbers", *([] if has_candidates else ["candidates"])])
        labels = as_array(pages["labels"]).flatten()
        rows, clicks = rows + len(labels), clicks + labels.true_count
        top_position = int(as_array(pages["positions"]).flatten().to_numpy().min(initial=top_position))
        has_candidates = has_candidates or len(as_array(pages["candidates"]).flatten()) > 0
        for column in ("item_ids", "history"):
            count_values("item", as_array(pages[column]).flatten(), day)
        # Count a user's pages, including those of the feature window, or a light user would never be admitted.
        past_pages = np.nan_to_num(to_floats(pages["user_impressions"])) * len(pages) / max(len(labels), 1)
        count_values("user", pages["user_id"], day, np.where(past_pages >= settings.min_count, settings.min_count, 1))
        count_values("term", query_terms(pages["query"])[0], day)
        count_attributes("user", pages, day)
        times = as_array(pages["event_time"]).cast(pa.int64()).to_numpy() // 1000
        count_inputs(pages, day, times, 1 / len(chunks))

    today = chunks[-1].day.day
    columns = ["item_id", "item_impressions", "item_categories", "item_numbers", *fitter.columns(of_items=True)]
    now, item_count = epoch_microseconds(period.end) // 1000, max(folder.item_count(chunks[-1].day), 1)
    for items in folder.item_batches(chunks[-1].day, columns):
        count_values("item", items["item_id"], today, to_floats(items["item_impressions"]))
        count_attributes("item", items, today)
        count_inputs(items, today, np.full(len(items), now), len(items) / item_count)

    for field, known in parent.known.items() if parent else ():
        count_values(field, known.index.values, known.last_seen, np.full(len(known.index), settings.min_count + 1))
    # An input with no known values still needs its row for a missing one.
    no_values = FieldValues(Index([]), np.empty(0, np.int64))
    admitted = {input_field(each.column): no_values for each in fitter.with_tokens}
    for field, counter in counters.items():
        min_count = MIN_ATTRIBUTE_COUNT if "/" in field else settings.min_count
        is_kept = (pc.field("count") >= min_count) & (pc.field("day") > today.toordinal() - settings.evict_days)
        if len(kept := counter.totals().filter(is_kept).sort_by("value")):
            admitted[field] = FieldValues(Index(as_array(kept["value"])), kept["day"].to_numpy())

    # Buckets keep their edges once they have vectors.
    quantiles = np.arange(1, NUMBER_BUCKETS) / NUMBER_BUCKETS
    edges = {field: np.unique(np.quantile(values, quantiles)).tolist() for field, values in numbers.items()}
    days = sorted({chunk.day.day.toordinal() for chunk in chunks}.union(parent.days if parent else ()))
    edges |= parent.edges if parent else {}
    if parent:
        # A network has weights for each of the item's attributes, so only a fresh start changes which there are.
        admitted |= {field: no_values for field in parent.known if field not in admitted}
        for fields in (admitted, edges):
            for field in [field for field in fields if field.startswith("item_") and field not in parent.sizes]:
                del fields[field]
    vocabulary = Vocabulary(admitted, edges, buckets, fitter.states(), days[-max(MIN_DAYS.values()) :])
    return SampleSummary(vocabulary, rows, clicks, top_position, has_candidates)
