"""A number, such as a pre-ranker's score."""

import math
from typing import Any

from coclick.feature_types.base import FeatureType


class Numeric(FeatureType):
    sql_type = "DOUBLE"

    def parse(self, cell: str, decimal_mark: str) -> str:
        return f"number(cell({cell}), '{decimal_mark}')"

    def coerce(self, value: Any) -> float | None:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            raise ValueError("a number") from None
        return number if math.isfinite(number) else None
