"""A date or a time, stored as epoch milliseconds. Models read its age. Without an offset, it is in UTC."""

from datetime import UTC, date, datetime
from numbers import Real
from typing import Any

import numpy as np

from coclick.feature_types.numeric import Numeric

# Epoch numbers below this are seconds, as in the logs.
MAX_SECONDS = 10**11
HOUR = 3_600_000
# Not 01/02/2026, which is either of two days.
OTHER_SPELLINGS = [
    day + time
    for day in ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
    for time in ("", " %H:%M", " %H:%M:%S")
]


class Date(Numeric):
    sql_type = "BIGINT"

    def parse(self, cell: str, decimal_mark: str) -> str:
        text = f"cell({cell})"
        is_iso = rf"regexp_full_match({text}, '\d{{4}}[-/]\d\d?[-/]\d\d?([T ][\d:.]+)?')"
        other = f"coalesce(epoch_ms(usual_time({text})), epoch_ms(try_strptime({text}, {OTHER_SPELLINGS})))"
        return f"CASE WHEN {is_iso} THEN epoch_ms(try_cast({text} AS TIMESTAMP)) ELSE {other} END"

    def coerce(self, value: Any) -> int:
        try:
            if isinstance(value, Real):
                return round(float(value) * (1000 if abs(float(value)) < MAX_SECONDS else 1))
            time = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
        except TypeError, ValueError, OverflowError:
            raise ValueError("an ISO 8601 date or time, or epoch seconds or milliseconds") from None
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)

    def measure(self, numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The logarithm of its age in hours, which is negative for a date in the future."""
        return np.arcsinh((times[:, None] - numbers) / HOUR)
