"""A fixed number of numbers, such as an image's embedding."""

import math
from typing import Any

from coclick.feature_types.base import FeatureType

MAX_VECTOR_LENGTH = 4096


class Vector(FeatureType):
    sql_type = "DOUBLE[]"

    def parse(self, cell: str, decimal_mark: str) -> str:
        numbers = rf"try_cast(regexp_extract_all({cell}, '[^\s\[\](){{}}|;,]+') AS DOUBLE[])"
        is_valid = "len(numbers) > 0 AND list_count(numbers) = len(numbers) AND isfinite(list_sum(numbers))"
        return f"[numbers FOR numbers IN [{numbers}] IF {is_valid}][1]"

    def coerce(self, value: Any) -> list[float] | None:
        try:
            numbers = [] if isinstance(value, str) or len(value) > MAX_VECTOR_LENGTH else list(map(float, value))
        except (TypeError, ValueError, OverflowError):
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)):
            raise ValueError(f"a list of at most {MAX_VECTOR_LENGTH:,} finite numbers")
        return numbers
