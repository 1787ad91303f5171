"""The lift of each A/B test. Confidence intervals are clustered by user, the unit of randomisation."""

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
from coclick.training.evaluation.metrics import MIN_UNITS, Estimate
from coclick.utils.arrow import to_floats
from coclick.utils.times import days_between

ARMS = ("control", "treatment")
# Numerator, denominator and scale factor. The first two are summed over an arm's users.
METRICS = {
    "ctr": ("clicks", "impressions", 1),
    "revenue_per_thousand": ("revenue", "impressions", 1000),
    "order_value_per_user": ("order_value", "users", 1),
}


def ab_tests(lake: Lake) -> list[dict[str, Any]]:
    """Each test that has logged responses, oldest first."""
    served = served_files(lake.settings, "answers")
    if not served:
        return []
    tests = []
    with connect(lake.settings) as engine:
        files = ", ".join(map(file_literal, served))
        engine.run(f"CREATE VIEW answers AS FROM read_parquet([{files}])")
        spans = "SELECT test, min(event_time)::DATE, max(event_time)::DATE FROM answers GROUP BY test ORDER BY 2, 1"
        for name, first, last in engine.rows(spans):
            days = days_between(first - timedelta(days=1), last + timedelta(days=1))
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
    for metric, (numerator, denominator, factor) in METRICS.items():
        if users[numerator].null_count < len(users) and all(map(len, arms.values())):
            control, treatment = (_ratio(arms[arm], numerator, denominator, factor) for arm in ARMS)
            has_lift = control.value > 0 and min(map(len, arms.values())) >= MIN_UNITS
            lift = _lift(control, treatment).summary() if has_lift else None
            metrics[metric] = {"control": control.summary(), "treatment": treatment.summary(), "lift": lift}
    return {
        "first_day": pc.min(users["first_day"]).as_py(),
        "last_day": pc.max(users["last_day"]).as_py(),
        "arms": {
            arm: {
                "model": " and ".join(sorted(pc.unique(rows["model"]).to_pylist())),
                **{name: int(to_floats(rows[name]).sum()) for name in ("users", "pages", "impressions", "clicks")},
            }
            for arm, rows in arms.items()
        },
        "metrics": metrics,
    }


def _ratio(users: pa.Table, numerator: str, denominator: str, factor: float) -> Estimate:
    numerators, denominators = factor * np.nan_to_num(to_floats(users[numerator])), to_floats(users[denominator])
    value = numerators.sum() / denominators.sum()
    return Estimate(float(value), (numerators - value * denominators) / denominators.sum())


def _lift(control: Estimate, treatment: Estimate) -> Estimate:
    """Treatment over control, minus one, by the delta method."""
    ratio = treatment.value / control.value
    return Estimate(ratio - 1, np.append(treatment.effects, -ratio * control.effects) / control.value)
