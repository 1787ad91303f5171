"""Finds and redacts attributes that leak labels: those computed from clicks on the days that their snapshot serves.

However well an attribute predicts clicks, entities with similar values still differ by chance. If they differ by much
less than chance, the attribute was computed from those very clicks.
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
# An attribute leaks if variance relative to chance is below this, by this many standard errors, over enough pairs.
MAX_DISPERSION, STANDARD_ERRORS, MIN_PAIRS = 0.6, 5, 30


def redact_leaks(lake: Lake, log: str, days: list[date]) -> None:
    """Test each snapshot against the days that it serves but may have been exported after."""
    suspect_days: dict[date, list[date]] = defaultdict(list)
    for day in days:
        if (snapshot := snapshot_for_day(lake, log, day)) and day <= _last_leakable_day(lake, snapshot):
            suspect_days[snapshot.day].append(day)
    for snapshot in lake.select(log, lake.partitions[log].keys() & {*suspect_days, *lake.partitions[REDACTED[log]]}):
        tested = suspect_days[snapshot.day][-MAX_DAYS:]
        inputs = digest(snapshot.version, [counts.version for counts in lake.select("counts", tested)])
        previous = lake.partitions[REDACTED[log]].get(snapshot.day)
        if not previous or previous.inputs != inputs or (previous.table, previous.day) in lake.damaged:
            with connect(lake.settings) as engine:
                redacted = _redact(engine, lake, snapshot, tested, previous)
            redacted.inputs = inputs
            lake.commit([redacted])


def describe_leaks(lake: Lake) -> list[str]:
    return [_describe_leak(log, copy) for log, table in REDACTED.items() for copy in lake.select(table) if copy.files]


def _describe_leak(log: str, redacted: Partition) -> str:
    names, through = ", ".join(redacted.recipe["leaks"]), redacted.recipe["through"]
    return (
        f"In the {log}' attributes, {names} leaks the clicks up to {through}, and is left out of those days. "
        f"To always leave it out, add it to logs.{log}.ignore."
    )


def _last_leakable_day(lake: Lake, snapshot: Partition) -> date:
    stored_on = snapshot.built_at.astimezone(lake.settings.timezone).date()
    return snapshot.day if is_dated(snapshot) else stored_on - timedelta(days=1)


def _redact(engine: Engine, lake: Lake, snapshot: Partition, days: list[date], previous: Partition | None) -> Partition:
    """A copy of the snapshot without its leaking attributes. It has no files if none leaks."""
    log, table = snapshot.table, REDACTED[snapshot.table]
    lake.expose(engine, log, [snapshot.day], view="stored")
    leaks = dict(_find_leaks(engine, lake, log, days)) if days else {}
    recipe = {"snapshot": snapshot.lineage_digest, "leaks": leaks, "through": str(max(days, default=""))}
    if previous and previous.files and previous.recipe["snapshot"] == snapshot.lineage_digest:
        # Extend the redaction to later days only if including them makes the leak stronger.
        known_leaks = previous.recipe["leaks"]
        is_wider = any(dispersion < known_leaks.get(name, 1) for name, dispersion in leaks.items())
        recipe = recipe | {"leaks": known_leaks | leaks} if is_wider else previous.recipe
    if not recipe["leaks"]:
        return Partition(table, snapshot.day, [], 0, version="", lineage_digest="", recipe=recipe)
    redacted = lake.write(engine, table, snapshot.day, query_text("attributes/without"), names=list(recipe["leaks"]))
    redacted.lineage_digest, redacted.recipe = digest(snapshot.lineage_digest, sorted(recipe["leaks"])), recipe
    if not previous or previous.recipe != recipe:
        logger.warning("%s", _describe_leak(log, redacted))
    return redacted


def _find_leaks(engine: Engine, lake: Lake, log: str, days: list[date]) -> Iterator[tuple[str, float]]:
    entity = log.removesuffix("s")
    engine.run(f"CREATE VIEW described AS SELECT {entity}_id AS id, categories, numbers FROM stored")
    lake.expose(engine, "counts", days)
    entities = engine.arrow(query_text("attributes/clicks"), entity=entity, days=days, limit=SAMPLED_ENTITIES)
    if len(entities) < 2 * MIN_PAIRS:
        return
    columns = {name: entities[name].combine_chunks() for name in entities.column_names}
    counts = np.zeros((2, len(days) + 1, len(entities)))
    entity_rows, day_numbers = pc.list_parent_indices(columns["days"]).to_numpy(), columns["days"].flatten().to_numpy()
    for number, name in enumerate(("impressions", "clicks")):
        counts[number, day_numbers, entity_rows] = columns[name].flatten().to_numpy()
    totals = counts.cumsum(axis=1)
    windows = [totals[:, last] - totals[:, first] for first, last in _windows(len(days))]
    # A control is needed: if each visit ends in exactly one click, counts vary little regardless of attributes.
    by_impressions = np.argsort(totals[0, -1], kind="stable")
    by_chance = [dispersions(window[:, by_impressions], None) for window in windows]

    for kind in ("categories", "numbers"):
        for name, (rows, values) in split_by_key(columns[kind].take(by_impressions)).items():
            ranks = pc.rank(values, tiebreaker="dense").to_numpy()
            by_value = np.argsort(ranks, kind="stable")
            order = rows[by_value]
            groups = ranks[by_value] if kind == "categories" else None
            tests = [
                (dispersion / min(1, control), pairs)
                for window, controls in zip(windows, by_chance, strict=True)
                for (dispersion, pairs), (control, _) in zip(
                    dispersions(window[:, by_impressions[order]], groups), controls, strict=True
                )
                if control and pairs >= MIN_PAIRS
            ]
            if leaking := [ratio for ratio, pairs in tests if ratio < _leak_threshold(pairs)]:
                yield name, round(min(leaking), 3)


def _windows(days: int) -> set[tuple[int, int]]:
    """The spans that an attribute may have counted: one day, all days up to one, or the latest few."""
    latest = {(max(0, days - length), days) for length in (2, 3, 7, 14, 28, 30)}
    return latest | {(first, last) for last in range(1, days + 1) for first in (0, last - 1)}


def dispersions(counts: np.ndarray, groups: np.ndarray | None) -> list[tuple[float, float]]:
    """How much neighbours in this order differ in clicks, in CTR, and in having any click. Chance gives 1.

    Each value comes with the number of pairs that it is based on.
    """
    impressions, clicks = counts
    shown = np.flatnonzero(impressions)
    pairs = shown[: len(shown) // 2 * 2].reshape(-1, 2).T
    if groups is not None:
        first, second = groups[pairs]  # as one expression, this takes mypy a minute
        pairs = pairs[:, first == second]
    rate = clicks[pairs].sum(0) / impressions[pairs].sum(0)
    pairs, rate = pairs[:, (rate > 0) & (rate < 1)], rate[(rate > 0) & (rate < 1)]
    if not len(rate):
        return [(1, 0)] * 3
    n, c = impressions[pairs], clicks[pairs]
    in_clicks = (c[0] - c[1]) ** 2 / (c.sum(0) * (1 - rate))
    in_ctr = (c[0] / n[0] - c[1] / n[1]) ** 2 / (rate * (1 - rate) * (1 / n).sum(0))
    # The approximate probability that all of a pair's clicks fall on one of the two.
    mean_drawn = (c.sum(0) - 1) / 2
    one_sided = ((np.maximum(n - mean_drawn, 0) / (n.sum(0) - mean_drawn)) ** c.sum(0)).sum()
    in_any = (c.min(0) == 0).sum() / max(one_sided, 1e-9)
    return [(float(in_clicks.mean()), len(rate)), (float(in_ctr.mean()), len(rate)), (float(in_any), 2 * one_sided)]


def _leak_threshold(pairs: float) -> float:
    """A low quantile of the mean of `pairs` squared normals, by Wilson and Hilferty's approximation."""
    variance = 2 / (9 * pairs)
    return min(MAX_DISPERSION, (1 - variance - STANDARD_ERRORS * math.sqrt(variance)) ** 3)
