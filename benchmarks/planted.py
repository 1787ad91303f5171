"""Whether GIN and DCIN find the signal that the simulated shop plants, and lose it when their input is shuffled."""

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


def compare(folder: SampleFolder, seeds: int) -> list[dict[str, Any]]:
    """Each variant, with its difference from DIN."""
    real = StudyRunner(folder, seeds)
    no_graph = StudyRunner(rewritten_copy(folder, "no-graph", "item_features.*", shuffle_neighbors), seeds)
    no_context = StudyRunner(rewritten_copy(folder, "no-context", "samples.2*", shuffle_contexts), seeds)
    din = real.result(variant_of("din"), "din")
    variants = {
        "gin": (real, variant_of("gin")),
        "gin, neighbours shuffled": (no_graph, variant_of("gin")),
        "gin without co-click counts": (real, variant_of("gin", co_clicks=False)),
        "gin as in the paper": (real, variant_of("gin", paper=True)),
        "dcin": (real, variant_of("dcin")),
        "dcin, contexts shuffled": (no_context, variant_of("dcin")),
        "dcin as in the paper": (real, variant_of("dcin", paper=True)),
        "lightgbm": (real, variant_of("lightgbm")),
    }
    rows = [runner.result(variant, name).row(name, din) for name, (runner, variant) in variants.items()]
    return [din.row("din", None), *rows]


def run() -> dict[str, Any]:
    settings = built_home(SHOP)
    folder = experiment_folder(*built_days(settings, "samples"), settings.home / "planted", with_earlier_pages=False)
    return {"variants": compare(folder, seeds=3)}
