"""Comparing the shadow models' logged scores with those that answered, on the items that were then shown."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.engines.duckdb import connect
from coclick.engines.sql import file_literal
from coclick.monitoring.request_logs import served_files
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.training.evaluation.metrics import Outcomes, Scores, difference, measure, reliable, summaries
from coclick.utils.arrow import factorize, to_floats

# The logged scores have no position term, so their log loss and calibration would mislead.
RANKING_METRICS = ("page_auc", "ndcg", "user_auc", "position_auc", "auc")


def compare_shadows(lake: Lake, day: date) -> list[dict[str, Any]]:
    if not (paths := served_files(lake.settings, "shadow", day)):
        return []
    with connect(lake.settings) as engine:
        files = ", ".join(map(file_literal, paths))
        engine.run(
            f"CREATE TABLE responses AS SELECT DISTINCT * FROM read_parquet([{files}], hive_partitioning = false)"
        )
        lake.expose(engine, "samples", [day])
        totals = engine.arrow(
            "SELECT shadow, string_agg(DISTINCT model, ' and ' ORDER BY model) AS answering, count(*) AS requests, "
            "median(milliseconds) AS milliseconds FROM responses GROUP BY shadow ORDER BY shadow"
        )
        query, minutes = query_text("monitoring/shadow"), lake.settings.features.attribution_minutes
        return [
            each | _compare(engine.arrow(query, shadow=each["shadow"], attribution_minutes=minutes))
            for each in totals.to_pylist()
        ]


def _compare(rows: pa.Table) -> dict[str, Any]:
    if not len(rows):
        return {"pages": 0, "figures": {}}
    pages, users = factorize(rows["request_id"]), factorize(rows["user_id"])
    labels, positions = to_floats(rows["label"]) > 0, to_floats(rows["position"]).astype(int)
    outcomes = Outcomes(labels, pages, users, positions, np.zeros(len(rows)))
    measured = {
        side: reliable(outcomes, measure(outcomes, Scores(*[to_floats(rows[side])] * 3)))
        for side in ("answering", "shadow")
    }
    measured["difference"] = difference(measured["shadow"], measured["answering"])
    figures = {side: summaries({name: each[name] for name in RANKING_METRICS}) for side, each in measured.items()}
    return {"pages": int(pages.max()) + 1, "figures": figures}
