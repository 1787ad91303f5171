"""Running a query a range of keys at a time.

DuckDB spills joins, sorts and windows to disk, but not the lists that an aggregate collects. A query that collects
them says `in_slice(key)` wherever it reads its inputs.
"""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from coclick.storage.engine import Engine, literal, query_text

MARK = re.compile(r"in_slice\(([\w.]+)\)")
SAMPLED_KEYS = 50_000


@dataclass(frozen=True)
class Slicing:
    table: str
    key: str
    # Roughly the memory that the query takes for each row of that table.
    row_bytes: int
    # A part of the query that reads every key, and so is run once for all slices.
    shared: str | None = None

    def slices(self, engine: Engine, query: str, count: int, **values: Any) -> list[str]:
        """About `count` queries of similar size, in the order of their keys."""
        if count == 1:
            return [whole(query)]
        if self.shared:
            engine.run(f"CREATE OR REPLACE TEMP TABLE shared AS {query_text(self.shared)}", **values)
            query = query.replace(query_text(self.shared), "FROM shared")
        (keys,) = engine.row(
            f"SELECT quantile_disc({self.key}, $shares)::VARCHAR[] "
            f"FROM {self.table} USING SAMPLE reservoir({SAMPLED_KEYS} ROWS) REPEATABLE (0)",
            shares=[step / count for step in range(1, count)],
        )
        bounds = [None, *dict.fromkeys(keys or []), None]
        return [_between(query, low, high) for low, high in itertools.pairwise(bounds)]


def whole(query: str) -> str:
    return MARK.sub("true", query)


def _between(query: str, low: str | None, high: str | None) -> str:
    tests = [f"{sign} {literal(bound)}" for sign, bound in [(">=", low), ("<", high)] if bound is not None]
    return MARK.sub(lambda mark: f"({' AND '.join(f'{mark[1]} {test}' for test in tests) or 'true'})", query)
