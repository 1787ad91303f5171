"""Running a query a range of keys at a time.

DuckDB spills joins, sorts and windows to disk, but not the lists that an aggregate collects. A query that collects
them says `in_slice(key)` wherever it reads its inputs.
"""

import itertools
import re
from typing import Any

from coclick.engines.duckdb import Engine
from coclick.spec.queries import literal, query_text
from coclick.spec.tables import Slicing

SLICE_MARKER = re.compile(r"in_slice\(([\w.]+)\)")
SAMPLED_KEYS = 50_000


def slice_query(engine: Engine, query: str, slicing: Slicing, count: int, **values: Any) -> list[str]:
    """About `count` queries of similar size, in the order of their keys."""
    if count == 1:
        return [unsliced(query)]
    if slicing.shared:
        engine.run(f"CREATE OR REPLACE TEMP TABLE shared AS {query_text(slicing.shared)}", **values)
        query = query.replace(query_text(slicing.shared), "FROM shared")
    (keys,) = engine.row(
        f"SELECT quantile_disc({slicing.key}, $shares)::VARCHAR[] "
        f"FROM {slicing.table} USING SAMPLE reservoir({SAMPLED_KEYS} ROWS) REPEATABLE (0)",
        shares=[step / count for step in range(1, count)],
    )
    bounds = [None, *dict.fromkeys(keys or []), None]
    return [_between(query, low, high) for low, high in itertools.pairwise(bounds)]


def unsliced(query: str) -> str:
    return SLICE_MARKER.sub("true", query)


def _between(query: str, low: str | None, high: str | None) -> str:
    tests = [f"{sign} {literal(bound)}" for sign, bound in [(">=", low), ("<", high)] if bound is not None]
    return SLICE_MARKER.sub(lambda match: f"({' AND '.join(f'{match[1]} {test}' for test in tests) or 'true'})", query)
