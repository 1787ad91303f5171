"""The lift of each A/B test, with intervals that take users as the independent units, as the split does."""

from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.engines.duckdb import connect
from coclick.engines.sql import file_literal
from coclick.monitoring.request_logs import served_files
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.training.evaluation.metrics import Estimate
from coclick.utils.arrow import to_floats

ARMS = ("control", "treatment")
# Each is a ratio of two sums over an arm's users, and a factor.
METRICS = {
    "ctr": ("clicks", "impressions", 1),
    "revenue_per_thousand": ("revenue", "impressions", 1000),
    "order_value_per_user": ("order_value", "users", 1),
}
# With fewer users in an arm, the interval would not be one of 95%.
MIN_USERS = 30


def ab_tests(lake: Lake) -> list[dict[str, Any]]:
    """Each test that has answers, oldest first."""
    served = served_files(lake.settings, "answers")
    if not served:
        return []
    tests = []
    with connect(lake.settings) as engine:
        files = ", ".join(file_literal(path) for paths in served.values() for path in paths)
        engine.run(f"CREATE VIEW answers AS FROM read_parquet([{files}])")
        spans = "SELECT test, min(event_time)::DATE, max(event_time)::DATE FROM answers GROUP BY test ORDER BY 2, 1"
        for name, first, last in engine.rows(spans):
            days = [first + timedelta(days=step) for step in range(-1, (last - first).days + 2)]
            for table in ("samples", "behaviour", "clicks"):
                lake.expose(engine, table, days)
            minutes = lake.settings.features.attribution_minutes
            users = engine.arrow(query_text("monitoring/ab_test"), test=name, attribution_minutes=minutes)
            tests.append({"name": name, **compare_arms(users)})
    return tests


def compare_arms(users: pa.Table) -> dict[str, Any]:
    users = users.append_column("users", pa.array(np.ones(len(users))))
    arms = {arm: users.filter(pc.field("arm") == arm) for arm in ARMS}
    metrics = {}
    for metric, (above, below, factor) in METRICS.items():
        if users[above].null_count < len(users) and all(map(len, arms.values())):
            control, treatment = (_ratio(arms[arm], above, below, factor) for arm in ARMS)
            can_tell = control.value > 0 and min(map(len, arms.values())) >= MIN_USERS
            lift = _lift(control, treatment).summary() if can_tell else None
            metrics[metric] = {"control": control.summary(), "treatment": treatment.summary(), "lift": lift}
    return {
        "first_day": pc.min(users["first_day"]).as_py(),
        "last_day": pc.max(users["last_day"]).as_py(),
        "arms": {
            arm: {
                "model": " and ".join(sorted(pc.unique(own["model"]).to_pylist())),
                **{name: int(to_floats(own[name]).sum()) for name in ("users", "pages", "impressions", "clicks")},
            }
            for arm, own in arms.items()
        },
        "metrics": metrics,
    }


def _ratio(users: pa.Table, above: str, below: str, factor: float) -> Estimate:
    tops, bottoms = factor * np.nan_to_num(to_floats(users[above])), to_floats(users[below])
    value = tops.sum() / bottoms.sum()
    return Estimate(float(value), (tops - value * bottoms) / bottoms.sum())


def _lift(control: Estimate, treatment: Estimate) -> Estimate:
    """Treatment over control, less one, by the delta method."""
    ratio = treatment.value / control.value
    return Estimate(ratio - 1, np.append(treatment.effects, -ratio * control.effects) / control.value)
