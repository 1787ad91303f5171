"""`python -m benchmarks [NAME...]` runs the benchmarks named, or all, and writes benchmarks/results/NAME.json."""

import json
import logging
import sys
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import (
    declared_cost,
    declared_signals,
    gate,
    ingest,
    interfaces,
    memory,
    planted,
    ranklens,
    reading,
    soak,
    sources,
    stateless,
)
from benchmarks.nights import cases as nights
from benchmarks.real_logs import cases as real_logs
from benchmarks.scale import cases as scale
from benchmarks.serving import failover, ranking
from benchmarks.shops import LARGE, RESULTS, SMALL, built_home, last_days, rewritten_copy


def one_item_a_page(pages: pa.Table) -> pa.Table:
    """The same rows, each on a page of its own, without the lists that DIN does not read."""
    for name in ("context", "candidates"):
        empty = pa.array([[]] * len(pages), pages[name].type)
        pages = pages.set_column(pages.column_names.index(name), name, empty)
    single = pages.take(pc.list_parent_indices(pages["item_ids"].combine_chunks()))
    for name in ("item_ids", "positions", "labels"):
        lists = pa.ListArray.from_arrays(range(len(single) + 1), pages[name].combine_chunks().flatten())
        single = single.set_column(single.column_names.index(name), name, lists)
    return single


def speed() -> dict[str, Any]:
    from benchmarks.speed import compare

    large = last_days(built_home(LARGE, candidate_days=1), 1)
    results = {"200k items": compare(large.root)}
    single = rewritten_copy(large, "single", "samples.2*", one_item_a_page)
    results["one item a page"] = compare(single.root, ["din"])
    results["20k items"] = compare(last_days(built_home(SMALL), 2).root, ["din"])
    return results


def serving() -> dict[str, Any]:
    from benchmarks.serving.cases import run

    return run()


def overload() -> dict[str, Any]:
    from benchmarks.serving.overload import run

    return run()


def day() -> dict[str, Any]:
    from benchmarks.day.race import run

    return run()


BENCHMARKS = {
    "day": day,
    "ingest": ingest.run,
    "sources": sources.run,
    "stateless": stateless.run,
    "failover": failover.run,
    "graph": scale.graph,
    "samples": scale.samples,
    "growth": scale.growth,
    "serving": serving,
    "ranking": ranking.run,
    "overload": overload,
    "interfaces": interfaces.run,
    "soak": soak.run,
    "speed": speed,
    "reading": reading.run,
    "memory": memory.run,
    "gate": gate.run,
    "nights": nights.run,
    "real_logs": real_logs.run,
    "planted": planted.run,
    "declared_signals": declared_signals.run,
    "declared_cost": declared_cost.run,
    "ranklens": ranklens.run,
}

logging.basicConfig(format="%(message)s")
logging.getLogger("coclick").setLevel(logging.INFO)
RESULTS.mkdir(exist_ok=True)
for name in sys.argv[1:] or BENCHMARKS:
    path = RESULTS / f"{name}.json"
    path.write_text(json.dumps(BENCHMARKS[name](), indent=2))
    print(path)
