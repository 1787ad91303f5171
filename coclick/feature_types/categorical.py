"""One of a set of values, such as a device."""

import unicodedata
from numbers import Real
from typing import Any

from coclick.feature_types.base import FeatureType


class Categorical(FeatureType):
    sql_type = "VARCHAR"

    def parse(self, cell: str, decimal_mark: str) -> str:
        return f"clean_text({cell})"

    def coerce(self, value: Any) -> str | None:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, Real):
            return None if value != value else str(value).removesuffix(".0")
        if not isinstance(value, str):
            raise ValueError("text or a number")
        return unicodedata.normalize("NFC", value.replace("\xa0", " ").strip(" ")) or None
