"""A set of values, such as genres."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types import feature_type
from coclick.feature_types.base import FeatureType
from coclick.utils.arrow import list_lengths

# Not spaces, since a tag may be several words.
SEPARATORS = "[|;,]"


class Tags(FeatureType):
    sql_type = "VARCHAR[]"
    max_tokens = 32

    def parse(self, cell: str, decimal_mark: str) -> str:
        text = f"cell({cell})"
        split = f"regexp_split_to_array({text}, '{SEPARATORS}')"
        parts = f"CASE WHEN {text}[1] IN ('[', '{{') THEN id_list({text}) ELSE {split} END"
        return f"nullif(list_sort(list_distinct([clean_text(tag) FOR tag IN {parts}])), [])"

    def coerce(self, value: Any) -> list[str] | None:
        parts = re.split(SEPARATORS, value) if isinstance(value, str) else value
        try:
            tags = {feature_type("categorical").coerce(part) for part in parts if part is not None}
        except TypeError, ValueError:
            raise ValueError("a list of tags") from None
        return sorted(tags - {None}) or None

    def tokens(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return values.flatten(), list_lengths(values)

    def request_tokens(self, values: Sequence[Any], arrow_type: pa.DataType) -> list[list[Any]]:
        return [value or [] for value in values]
