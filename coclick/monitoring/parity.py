"""Online/offline parity: comparing each feature of sampled lookups with the lake's value for the same release."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from coclick.engines.duckdb import Engine, connect
from coclick.engines.slices import unsliced
from coclick.engines.sql import file_literal
from coclick.monitoring.request_logs import KINDS, served_days, served_files, served_folder
from coclick.serving.request_log import fingerprints
from coclick.serving.responses import Lookup, Profile, ReleaseInfo
from coclick.spec.feature_views import VIEWS, shared_counters
from coclick.spec.features import TIME_FEATURES
from coclick.spec.queries import literal, query_text
from coclick.storage.home_files import home_files
from coclick.storage.lake import Lake
from coclick.storage.records import Generation, PastRelease
from coclick.tables.user_features import days_with_features, features_version, query_for_users
from coclick.utils.checksums import is_readable
from coclick.utils.digest import digest
from coclick.utils.times import shifted

# Enough to detect an error in one lookup per thousand. A day's other samples are stored, but not recomputed.
MAX_CHECKED = 5000

EMPTY_LOOKUP = Lookup(ReleaseInfo("", "", 0), Profile.of("", None, None, None, None, None), [], [], [], [], {})


def check_parity(lake: Lake) -> list[dict[str, Any]]:
    """Check each day that has new lookups or whose clicks have now been built, and return those verdicts."""
    settings, verdicts = lake.settings, []
    built = max(lake.partitions["behaviour"], default=date.min)
    stored = home_files(settings)
    stored.pull(folder := served_folder(settings) / "parity")
    for day, names in served_days(settings, "lookups").items():
        path, inputs = folder / f"{day}.json", digest(names, day <= built)
        is_current = is_readable(path) and json.loads(path.read_bytes())["inputs"] == inputs
        if not is_current and (files := served_files(settings, "lookups", day)):
            verdicts.append({"day": str(day), **_check_day(lake, day, files, day <= built), "inputs": inputs})
            stored.write(path, json.dumps(verdicts[-1]).encode())
    return verdicts


def _check_day(lake: Lake, day: date, files: list[Path], has_clicks: bool) -> dict[str, Any]:
    checked, unexplained, differing, feature_days = 0, 0, Counter[str](), set(days_with_features(lake))
    generations = [generation for generation in lake.ledger.all(Generation) if generation.day in feature_days]
    unchanged = {stored.id for stored in generations if stored.inputs == features_version(lake, stored.day)}
    current = {release.id for release in lake.ledger.all(PastRelease, PastRelease.generation.in_(unchanged))}
    with connect(lake.settings) as engine:
        distinct = f"SELECT DISTINCT * FROM read_parquet([{', '.join(map(file_literal, files))}], union_by_name = true)"
        sampled = engine.arrow(f"FROM ({distinct}) ORDER BY hash(event_time) LIMIT {MAX_CHECKED}")
        groups = defaultdict(list)
        for served in sampled.to_pylist(maps_as_pydicts="strict"):
            release_day = date.fromisoformat(served["release_day"])
            # A lookup with live clicks can only be checked once those clicks arrive in the logs.
            if release_day in feature_days and (has_clicks or served["freshness"] == "daily"):
                groups[release_day, served["freshness"]].append(served)
        for (release_day, _), lookups in groups.items():
            for served, expected in zip(lookups, _recompute(engine, lake, release_day, day, lookups), strict=True):
                checked += 1
                differs = {name: value != served["fingerprints"].get(name) for name, value in expected.items()}
                differing.update(differs)
                # A late click shifts every smoothed CTR but only one history, so stale releases compare histories only.
                comparable = differs if served["release"] in current else VIEWS["user_behaviour"].features
                unexplained += any(differs[name] for name in comparable)
    shares = {name: count / checked for name, count in differing.items()}
    counts = {"lookups": checked, "waiting": len(sampled) - checked}
    return {**counts, "differing": shares, "unexplained": unexplained / max(checked, 1)}


def _recompute(
    engine: Engine, lake: Lake, release_day: date, day: date, lookups: list[dict[str, Any]]
) -> Iterator[dict[str, int]]:
    """Computed from the lake alone, without reading the online store or the release's files."""
    lake.expose(engine, "item_features", [release_day])
    users = _users_as_sampled(engine, lake, release_day, day, lookups)

    def items(ids: Iterator[str], columns: tuple[str, ...]) -> dict[str, list[Any]]:
        engine.register("wanted", pa.table({"item_id": pa.array(set(ids), pa.string())}))
        query = f"SELECT item_id, {', '.join(columns)} FROM wanted LEFT JOIN item_features USING (item_id)"
        return {item: features for item, *features in engine.rows(query)}

    def neighbors(ids: Iterator[str]) -> dict[str, list[str]]:
        return {item: neighbor_ids or [] for item, (neighbor_ids,) in items(ids, ("neighbors",)).items()}

    def profile(item: str) -> Profile:
        expected = Profile.of(item, *profiles[item][: len(built_in)])
        for feature, value in zip(declared, profiles[item][len(built_in) :], strict=True):
            expected.add(feature, value)
        return expected

    built_in, declared = VIEWS["item_profile"].features, [f for f in lake.catalog.features if f.entity == "item"]
    profiles = items(chain(*(served["items"] for served in lookups)), (*built_in, *(f.column for f in declared)))
    graph = neighbors(chain(*(user["history"] for user in users)))
    graph |= neighbors(chain(profiles, *graph.values()))
    for served, user in zip(lookups, users, strict=True):
        graph_items = chain(user["history"], served["items"], *map(graph.__getitem__, user["history"]))
        expected = replace(
            EMPTY_LOOKUP,
            user=Profile.of(served["user_id"], *map(user.get, VIEWS["user_profile"].features)),
            **{name: user[name] for name in VIEWS["user_behaviour"].features},
            items=list(map(profile, served["items"])),
            neighbors={item: graph[item] for item in graph_items},
        )
        expected.add(lake.catalog.features, user)
        yield fingerprints(expected)


def _users_as_sampled(
    engine: Engine, lake: Lake, release_day: date, day: date, lookups: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Each lookup's user features and counters, from running the samples query with the lookup as a page."""
    table = pa.Table.from_pylist(lookups, KINDS["lookups"])
    engine.register("lookups", table.append_column("number", [range(len(lookups))]))
    lake.expose(engine, "behaviour", shifted(release_day, range(1, (day - release_day).days + 1)), "later_clicks")
    for log in ("page_views", "candidates"):
        lake.expose(engine, log, [])
    for counter in shared_counters(lake.catalog.features):
        lake.expose(engine, counter.counter_table, [release_day])
    engine.run(f"CREATE OR REPLACE TABLE visitors AS {query_for_users(lake, release_day, 'FROM lookups')}")
    fields = ", ".join(
        f"try_cast(keys[{literal(f'request.{field.name}')}] AS {field.sql_type}) AS {field.column}"
        for field in (*TIME_FEATURES, *lake.catalog.features)
        if field.entity == "request" and not field.by
    )
    samples = lake.catalog.tables["samples"]
    query = f"""
        {query_text("monitoring/lookups_as_samples")},
        page_fields AS (SELECT day, page_day, query, request_id, {fields} FROM pages)
        SELECT * FROM ({samples.query}) ORDER BY request_id::INTEGER"""
    values = samples.query_values(lake.settings, day) | {"freshness": lookups[0]["freshness"]}
    return engine.arrow(unsliced(query), **values).to_pylist()
