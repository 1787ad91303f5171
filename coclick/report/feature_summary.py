"""Each feature's coverage, drift and readers, and each outcome's rate."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from coclick.engines.duckdb import Engine, connect
from coclick.model_inputs import MODEL_INPUTS
from coclick.monitoring.live_models import model_cards
from coclick.release.manifest import Release
from coclick.report.inputs import Input, expose_impressions, inputs_of
from coclick.report.training_set import Labels, sample_days
from coclick.retraining.attribute_drift import COMMON_VALUES, QUANTILES, distance
from coclick.spec.features import CLICK, OutcomeSpec
from coclick.storage.lake import Lake
from coclick.training.model_card import ModelCard

SAMPLED_PAGES = 5_000  # of each day
EARLIER_DAYS = 7
# They differ from the week before by construction.
WITHOUT_DRIFT = ("request_weekday", "history_times")


def summarize(lake: Lake, release: Release | None) -> dict[str, Any]:
    built = sample_days(lake)
    days = [day for day in built if (built[-1] - day).days <= EARLIER_DAYS]
    inputs, cards = inputs_of(lake, days), model_cards(lake.settings, release)
    with connect(lake.settings) as engine:
        measured = _measure(engine, lake, inputs, days) if days else [(None, None)] * len(inputs)
        outcomes = [_describe_outcome(engine, lake, each, built, cards) for each in (None, *lake.catalog.outcomes)]
    features = [
        {name: getattr(each, name) for name in ("name", "column", "entity", "type", "source")}
        | {"coverage": coverage, "drift": drift, "models": _readers(each, cards)}
        for each, (coverage, drift) in zip(inputs, measured, strict=True)
    ]
    return {"day": days[-1] if days else None, "features": features, "outcomes": outcomes}


def _readers(each: Input, cards: dict[str, ModelCard]) -> list[str]:
    def reads(card: ModelCard) -> bool:
        if each.feature:
            return each.feature in card.inputs
        is_optional = any(each.column in inputs for inputs in MODEL_INPUTS.values())
        inputs = MODEL_INPUTS[card.name] - (set() if card.has_candidates else {"candidates"})
        return each.column in inputs or not is_optional

    return [name for name, card in cards.items() if reads(card)]


def _measure(engine: Engine, lake: Lake, inputs: list[Input], days: list[date]) -> list[tuple[Any, Any]]:
    """Each input's coverage on the last day, and the largest drift of any of its values."""
    values = [{f"value_{i}_{j}": sql for j, sql in enumerate(_values(each))} for i, each in enumerate(inputs)]
    columns = ", ".join(f"{sql} AS {name}" for of_input in values for name, sql in of_input.items())
    for day in days:
        expose_impressions(engine, lake, day, _step(lake, day))
        into = "CREATE TABLE sampled AS" if day == days[0] else "INSERT INTO sampled"
        engine.run(f"{into} SELECT {day == days[-1]} AS is_last, {columns} FROM impressions")
    types = {name: sql_type for name, sql_type, *_ in engine.rows("DESCRIBE sampled")}
    counts = ", ".join(f"count({next(iter(names))}) / nullif(count(*), 0)" for names in values)
    coverages = engine.row(f"SELECT {counts} FROM sampled WHERE is_last")
    drifts = [
        [_drift(engine, name, types[name]) for name in names if each.column not in WITHOUT_DRIFT]
        for each, names in zip(inputs, values, strict=True)
    ]
    largest = [max((drift for drift in of_input if drift is not None), default=None) for of_input in drifts]
    return list(zip(coverages, largest, strict=True))


def _step(lake: Lake, day: date) -> int:
    return math.ceil(lake.partitions["samples"][day].rows / SAMPLED_PAGES)


def _values(each: Input) -> Iterator[str]:
    """What is compared of an input: numbers, categories or lists of categories. They are NULL if it is missing."""
    if each.feature and each.feature.labels:
        yield from (f"{each.sql}[{number}]" for number in range(1, len(each.feature.labels) + 1))
    elif each.type == "sequence":
        yield f"nullif(len({f'flatten({each.sql})' if each.column == 'context' else each.sql}), 0)"
    elif each.type == "date":
        yield f"epoch_ms(event_time) - {each.sql}"
    elif each.type == "categorical":
        yield f"{each.sql}::VARCHAR"
    elif each.feature and each.feature.sql_type == "DOUBLE[]":
        yield f"list_sum({each.sql})"
    else:
        yield each.sql


def _drift(engine: Engine, column: str, sql_type: str) -> float | None:
    value = f"unnest({column})" if sql_type.endswith("[]") else column
    rows = f"(SELECT is_last, {value} AS value FROM sampled WHERE {column} IS NOT NULL)"
    if sql_type.startswith("VARCHAR"):
        # Rare values are pooled, since two samples of many ids would never overlap.
        query = f"""
            WITH common AS (SELECT value FROM {rows} GROUP BY value ORDER BY count(*) DESC, value LIMIT {COMMON_VALUES})
            SELECT map(list(bucket), list(share)) FROM (
                SELECT is_last, coalesce('=' || common.value, 'other') AS bucket,
                    count(*) / sum(count(*)) OVER (PARTITION BY is_last) AS share
                FROM {rows} LEFT JOIN common USING (value) GROUP BY is_last, bucket
            )"""
    else:
        query = f"SELECT quantile_disc(value::DOUBLE, {QUANTILES}) FROM {rows}"
    periods = [profile for (profile,) in engine.rows(f"{query} GROUP BY is_last ORDER BY is_last")]
    return round(max(0.0, distance(*periods)), 4) if len(periods) == 2 else None


def _describe_outcome(
    engine: Engine, lake: Lake, outcome: OutcomeSpec | None, built: list[date], cards: dict[str, ModelCard]
) -> dict[str, Any]:
    """None is the click. The rate is of the last week whose windows can have closed."""
    window, rows, positives = outcome.window_days if outcome else 0, 0, 0
    labels = outcome and Labels(lake, outcome)
    for day in (day for day in built if built[-1] - day < timedelta(days=EARLIER_DAYS + window)):
        expose_impressions(engine, lake, day)
        label = labels.sql(engine, day) if labels else "label::INTEGER"
        known, ones = engine.row(f"SELECT count(y), coalesce(sum(y), 0) FROM (SELECT {label} AS y FROM impressions)")
        rows, positives = rows + known, positives + ones
    return {
        "name": outcome.name if outcome else CLICK,
        "source": "clicks" if not outcome else f"column {outcome.column}" if outcome.column else outcome.log,
        "window_minutes": 24 * 60 * window or lake.settings.features.attribution_minutes,
        "impressions": rows,
        "positives": positives,
        "rate": positives / rows if rows else None,
        "models": [name for name, card in cards.items() if not outcome or outcome in card.outcomes],
    }
