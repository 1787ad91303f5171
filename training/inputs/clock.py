"""The hour and the weekday, as a few small dense values.

Training adds each day's and hour's own click rate to the logits, so these are left to say only what is liked when.
Vectors for them would mostly learn noise.
"""

from collections.abc import Collection
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from coclick.spec.features import Feature

# An hour or a weekday that has occurred only once cannot be told from the day that it was on.
MIN_DAYS = {"hour": 2, "weekday": 14}
SCALE = 0.5
# Every time zone's offset is a multiple of this many seconds.
QUARTER = 900


class Clock:
    def __init__(self, features: list[Feature], timezone: ZoneInfo, days: Collection[int]) -> None:
        """`days` are those that the model has been trained on. Until they are enough, a feature is zero."""
        weekdays, hours = np.divmod(np.arange(7 * 24), 24)
        angles = 2 * np.pi / 24 * hours[:, None] * [1, 2]
        codes = {"hour": np.hstack([np.sin(angles), np.cos(angles)]), "weekday": np.eye(7)[weekdays] - 1 / 7}
        blocks = [SCALE * codes[each.name] * (len(days) >= MIN_DAYS[each.name]) for each in features]
        self.timezone, self.table = timezone, np.hstack([np.empty((len(hours), 0)), *blocks]).astype(np.float32)
        self.owners = [each.column for each, block in zip(features, blocks, strict=True) for _ in block.T]

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """From epoch milliseconds."""
        quarters = times // (1000 * QUARTER)
        distinct, slots = np.unique_inverse(quarters) if len(times) > 1 else (quarters, slice(None))
        return self.table[[_hour_of_week(quarter, self.timezone) for quarter in distinct.tolist()]][slots]


@lru_cache(4096)
def _hour_of_week(quarter: int, timezone: ZoneInfo) -> int:
    local = datetime.fromtimestamp(quarter * QUARTER, timezone)
    return 24 * local.weekday() + local.hour
