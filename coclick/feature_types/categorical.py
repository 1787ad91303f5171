"""One of a set of values, such as a device."""

import re
import unicodedata
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types.base import FeatureType


class Categorical(FeatureType):
    sql_type = "VARCHAR"
    max_tokens = 1

    def parse(self, cell: str, decimal_mark: str) -> str:
        return f"clean_text({cell})"

    def coerce(self, value: Any) -> str | None:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, Real):
            return None if value != value else str(value).removesuffix(".0")
        if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
            raise ValueError("text or a number")
        return unicodedata.normalize("NFC", value.replace("\xa0", " ").strip(" ")) or None

    def tokens(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return values, np.ones(len(values), np.int64)

    def request_tokens(self, values: Sequence[Any], arrow_type: pa.DataType) -> list[list[Any]]:
        return [[value] for value in values]
