"""The last day of a month of heavy traffic: its graph, its samples, and both for ten times the clicks."""

import tempfile
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure
from benchmarks.scale import rebuild
from benchmarks.scale.traffic import DAYS, one_month, tenfold
from benchmarks.shops import RESULTS
from coclick.engines.duckdb import connect
from coclick.settings import Settings
from coclick.spec.queries import literal
from coclick.spec.tables import TABLES
from coclick.storage.lake import Lake
from coclick.tables.inputs import inputs_of
from coclick.tables.runner import write_table

YESTERDAY, DAY = DAYS[-2:]
GRAPH = ["sessions", "edges", "neighbors"]
FEATURES = ["counts", "item_features", "user_features"]


def graph() -> dict[str, Any]:
    lake = one_month()
    results: dict[str, Any] = {"coclick": measure(build, lake.settings, DAY, GRAPH)}
    for peer in (rebuild.on_duckdb, rebuild.on_spark):
        rebuilt = measure(_rebuild, peer, lake.settings)
        results[peer.__name__] = rebuilt | {"ratio": round(rebuilt["seconds"] / results["coclick"]["seconds"], 1)}
    return results


def samples() -> dict[str, Any]:
    from benchmarks.scale import historical

    settings = one_month().settings
    realtime = settings.model_copy(update={"features": settings.features.model_copy(update={"freshness": "realtime"})})
    results: dict[str, Any] = {
        "pages and behaviour": measure(build, settings, DAY, ["bots", "pages", "behaviour"]),
        "visitors": measure(build, settings, YESTERDAY, ["visitors"]),
        "realtime samples": measure(build, realtime, DAY, ["samples"]),
        "samples": measure(build, settings, DAY, ["samples"]),
    }
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
        historical.write_source(Lake(settings), YESTERDAY, Path(folder))
        results["feast"] = measure(historical.join, settings, DAY, Path(folder))
        historical.assert_equal_to_samples(Lake(settings), DAY, Path(folder))
    return results | {"ratio": round(results["feast"]["seconds"] / results["samples"]["seconds"], 1)}


def growth() -> dict[str, Any]:
    small, large = (
        measure(build, lake.settings, DAY, GRAPH + FEATURES) for lake in (one_month(), tenfold(one_month()))
    )
    return {"15M clicks": small, "150M clicks": large, "ratio": round(large["seconds"] / small["seconds"], 1)}


def build(settings: Settings, day: date, names: list[str]) -> dict[str, Any]:
    """Build the tables as a nightly run does, even if they are up to date."""
    lake, tables, seconds = Lake(settings), TABLES, {}
    for table in map(tables.__getitem__, names):
        started = time.perf_counter()
        partition = write_table(lake, table, day, inputs_of(lake, table, day))
        if stored := lake.partitions[table.name].get(day):
            partition.inputs, partition.lineage_digest = stored.inputs, stored.lineage_digest
        lake.discard([partition]) if table.name == "user_features" else lake.commit([partition])
        seconds[table.name] = round(time.perf_counter() - started, 2)
    return {"tables": seconds}


def _rebuild(peer: Callable[..., float], settings: Settings) -> dict[str, Any]:
    lake = Lake(settings)
    with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
        seconds = peer(lake.paths(lake.select("behaviour")), Path(folder, "neighbors"), settings)
        with connect(settings) as engine:
            lake.expose(engine, "neighbors", [DAY])
            digest = "SELECT count(*), sum(hash(item_id, neighbor_id, weight::BIGINT, rank::BIGINT)) FROM "
            rebuilt = engine.row(digest + literal(Path(folder, "neighbors", "*.parquet")))
            assert rebuilt == engine.row(digest + "neighbors")
    return {"seconds": round(seconds, 2)}
