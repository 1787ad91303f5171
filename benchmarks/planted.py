"""Whether GIN and DCIN find the signal that the simulated shop plants, and lose it when their input is shuffled."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.shops import built_home, rewritten_copy
from coclick.checks.calendar import built_days
from coclick.onboarding.simulation import Shop
from coclick.retraining.experiments import experiment_folder
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.studies import StudyRunner, variant_of

SHOP = Shop(items=4000, users=12_000, pages_per_day=10_000, days=8, seed=1)


def shuffled(table: pa.Table, *columns: str) -> pa.Table:
    order = np.random.default_rng(0).permutation(len(table))
    for name in columns:
        table = table.set_column(table.column_names.index(name), name, table[name].take(order))
    return table


def shuffle_neighbors(items: pa.Table) -> pa.Table:
    return shuffled(items, "neighbors", "neighbor_weights")


def shuffle_contexts(pages: pa.Table) -> pa.Table:
    """Each click gets another click's context, and each request another's candidates."""
    context = pages["context"].combine_chunks()
    moved = shuffled(pa.table({"around": context.flatten()}), "around")["around"].combine_chunks()
    context = pa.ListArray.from_arrays(context.offsets, moved)
    return shuffled(pages.set_column(pages.column_names.index("context"), "context", context), "candidates")


def compare(folder: SampleFolder, seeds: int) -> Iterator[dict[str, Any]]:
    """Each variant, with its difference from DIN. The last three have one seed."""
    repeated, once = StudyRunner(folder, seeds), StudyRunner(folder, 1)
    no_graph = StudyRunner(rewritten_copy(folder, "no-graph", "item_features.*", shuffle_neighbors), 1)
    no_context = StudyRunner(rewritten_copy(folder, "no-context", "samples.2*", shuffle_contexts), 1)
    din = repeated.result(variant_of("din"), "din")
    yield din.row("din", None)
    variants = {
        "gin without co-click counts": (repeated, variant_of("gin", co_clicks=False)),
        "dcin": (repeated, variant_of("dcin")),
        "gin": (repeated, variant_of("gin")),
        "gin, neighbours shuffled": (no_graph, variant_of("gin")),
        "dcin, contexts shuffled": (no_context, variant_of("dcin")),
        "lightgbm": (once, variant_of("lightgbm")),
    }
    for name, (runner, variant) in variants.items():
        yield runner.result(variant, name).row(name, din)


def run() -> dict[str, Any]:
    settings = built_home(SHOP)
    folder = experiment_folder(*built_days(settings, "samples"), settings.home / "planted", with_earlier_pages=False)
    return {"variants": list(compare(folder, seeds=3))}
