"""Finding attributes that were computed from the clicks of days which their snapshot serves, and leaving them out.

However well an attribute predicts clicks, entities that are alike in it still differ by chance. If they differ by much
less than chance, the attribute was made from those very clicks.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
import pyarrow.compute as pc

from coclick.engines.duckdb import Engine, connect
from coclick.spec.queries import query_text
from coclick.spec.schemas import REDACTED
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.snapshots import is_dated, snapshot_for_day
from coclick.utils.arrow import split_by_key
from coclick.utils.digest import digest
from coclick.utils.progress import log as logger

SAMPLED_ENTITIES, MAX_DAYS = 20_000, 60
# An attribute leaks if the variance is under this share of chance's, by this many standard errors, in enough pairs.
MAX_DISPERSION, STANDARD_ERRORS, MIN_PAIRS = 0.6, 5, 30


def redact_leaks(lake: Lake, log: str, days: list[date]) -> None:
    """Test each snapshot on the days that it serves, though it may have been made after them."""
    suspect: dict[date, list[date]] = defaultdict(list)
    for day in days:
        if (snapshot := snapshot_for_day(lake, log, day)) and day <= _last_day_known(lake, snapshot):
            suspect[snapshot.day].append(day)
    for snapshot in lake.select(log, lake.partitions[log].keys() & {*suspect, *lake.partitions[REDACTED[log]]}):
        tested = suspect[snapshot.day][-MAX_DAYS:]
        inputs = digest(snapshot.version, [each.version for each in lake.select("counts", tested)])
        before = lake.partitions[REDACTED[log]].get(snapshot.day)
        if not before or before.inputs != inputs or (before.table, before.day) in lake.damaged:
            with connect(lake.settings) as engine:
                redacted = _redacted(engine, lake, snapshot, tested, before)
            redacted.inputs = inputs
            lake.commit([redacted])


def describe_leaks(lake: Lake) -> list[str]:
    return [_in_words(log, each) for log, table in REDACTED.items() for each in lake.select(table) if each.files]


def _in_words(log: str, redacted: Partition) -> str:
    names, through = ", ".join(redacted.recipe["leaks"]), redacted.recipe["through"]
    return (
        f"In the {log}' attributes, {names} gives away the clicks up to {through}, and is left out of those days. "
        f"To leave it out for good, add it to logs.{log}.ignore."
    )


def _last_day_known(lake: Lake, snapshot: Partition) -> date:
    stored_on = snapshot.built_at.astimezone(lake.settings.timezone).date()
    return snapshot.day if is_dated(snapshot) else stored_on - timedelta(days=1)


def _redacted(engine: Engine, lake: Lake, snapshot: Partition, days: list[date], before: Partition | None) -> Partition:
    """A copy of the snapshot without what leaks. It has no files if nothing does."""
    log, table = snapshot.table, REDACTED[snapshot.table]
    lake.expose(engine, log, [snapshot.day], view="stored")
    leaks = dict(_find_leaks(engine, lake, log, days)) if days else {}
    recipe = {"snapshot": snapshot.lineage_digest, "leaks": leaks, "through": str(max(days, default=""))}
    if before and before.files and before.recipe["snapshot"] == snapshot.lineage_digest:
        # Days that came later are not leaked too, unless the attribute fits still better with them.
        known = before.recipe["leaks"]
        is_wider = any(dispersion < known.get(name, 1) for name, dispersion in leaks.items())
        recipe = recipe | {"leaks": known | leaks} if is_wider else before.recipe
    if not recipe["leaks"]:
        return Partition(table, snapshot.day, [], 0, version="", lineage_digest="", recipe=recipe)
    redacted = lake.write(engine, table, snapshot.day, query_text("attributes/without"), names=list(recipe["leaks"]))
    redacted.lineage_digest, redacted.recipe = digest(snapshot.lineage_digest, sorted(recipe["leaks"])), recipe
    if not before or before.recipe != recipe:
        logger.warning("%s", _in_words(log, redacted))
    return redacted


def _find_leaks(engine: Engine, lake: Lake, log: str, days: list[date]) -> Iterator[tuple[str, float]]:
    entity = log.removesuffix("s")
    engine.run(f"CREATE VIEW described AS SELECT {entity}_id AS id, categories, numbers FROM stored")
    lake.expose(engine, "counts", days)
    entities = engine.arrow(query_text("attributes/clicks"), entity=entity, days=days, most=SAMPLED_ENTITIES)
    if len(entities) < 2 * MIN_PAIRS:
        return
    columns = {name: entities[name].combine_chunks() for name in entities.column_names}
    counts = np.zeros((2, len(days) + 1, len(entities)))
    owners, day_numbers = pc.list_parent_indices(columns["days"]).to_numpy(), columns["days"].flatten().to_numpy()
    for number, name in enumerate(("impressions", "clicks")):
        counts[number, day_numbers, owners] = columns[name].flatten().to_numpy()
    totals = counts.cumsum(axis=1)
    windows = [totals[:, last] - totals[:, first] for first, last in _windows(len(days))]
    # Where each visit ends in just one click, the counts vary little whatever the attributes are.
    by_impressions = np.argsort(totals[0, -1], kind="stable")
    by_chance = [dispersions(window[:, by_impressions], None) for window in windows]

    for kind in ("categories", "numbers"):
        for name, (rows, values) in split_by_key(columns[kind].take(by_impressions)).items():
            ranks = pc.rank(values, tiebreaker="dense").to_numpy()
            by_value = np.argsort(ranks, kind="stable")
            order = rows[by_value]
            groups = ranks[by_value] if kind == "categories" else None
            tests = [
                (found / min(1, usual), pairs)
                for window, controls in zip(windows, by_chance, strict=True)
                for (found, pairs), (usual, _) in zip(
                    dispersions(window[:, by_impressions[order]], groups), controls, strict=True
                )
                if usual and pairs >= MIN_PAIRS
            ]
            if leaking := [share for share, pairs in tests if share < _least_by_chance(pairs)]:
                yield name, round(min(leaking), 3)


def _windows(days: int) -> set[tuple[int, int]]:
    """The spans that an attribute may have counted: one day, all days up to one, or the latest few."""
    latest = {(max(0, days - length), days) for length in (2, 3, 7, 14, 28, 30)}
    return latest | {(first, last) for last in range(1, days + 1) for first in (0, last - 1)}


def dispersions(counts: np.ndarray, groups: np.ndarray | None) -> list[tuple[float, float]]:
    """How much neighbours in this order differ in clicks, in CTR, and in having any click, where chance gives 1.

    With each comes the number of pairs that it rests on.
    """
    impressions, clicks = counts
    shown = np.flatnonzero(impressions)
    pairs = shown[: len(shown) // 2 * 2].reshape(-1, 2).T
    if groups is not None:
        pairs = pairs[:, groups[pairs[0]] == groups[pairs[1]]]
    rate = clicks[pairs].sum(0) / impressions[pairs].sum(0)
    pairs, rate = pairs[:, (rate > 0) & (rate < 1)], rate[(rate > 0) & (rate < 1)]
    if not len(rate):
        return [(1, 0)] * 3
    n, c = impressions[pairs], clicks[pairs]
    in_clicks = (c[0] - c[1]) ** 2 / (c.sum(0) * (1 - rate))
    in_ctr = (c[0] / n[0] - c[1] / n[1]) ** 2 / (rate * (1 - rate) * (1 / n).sum(0))
    # About the chance that all of a pair's clicks fall on one of the two.
    taken = (c.sum(0) - 1) / 2
    one_sided = ((np.maximum(n - taken, 0) / (n.sum(0) - taken)) ** c.sum(0)).sum()
    in_any = (c.min(0) == 0).sum() / max(one_sided, 1e-9)
    return [(float(in_clicks.mean()), len(rate)), (float(in_ctr.mean()), len(rate)), (float(in_any), 2 * one_sided)]


def _least_by_chance(pairs: float) -> float:
    """A low quantile of a mean of so many squared normals, by Wilson and Hilferty's approximation."""
    variance = 2 / (9 * pairs)
    return min(MAX_DISPERSION, (1 - variance - STANDARD_ERRORS * math.sqrt(variance)) ** 3)
