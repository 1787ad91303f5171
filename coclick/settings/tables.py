"""The rules of the graph and the features."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from coclick.settings.section import Name, Section, Share

MAX_COUNTER_KEYS = 4


def _counter_key(key: str) -> str:
    if not re.fullmatch(r"user_id|item_id|query|(item|user|request)\..+", key):
        raise ValueError(f"{key!r} is not user_id, item_id, query, item.ATTRIBUTE, user.ATTRIBUTE or request.FIELD")
    return key


class Graph(Section):
    days: int = Field(30, ge=1, le=366)
    window: int = Field(3, ge=1, le=100)
    session_gap_minutes: int = Field(30, ge=0)
    query_similarity: Share = 0.3
    user_cap: PositiveInt = 5
    neighbors: int = Field(20, ge=1, le=1000)


class Counter(Section):
    by: Annotated[list[Annotated[str, AfterValidator(_counter_key)]], Field(min_length=1, max_length=MAX_COUNTER_KEYS)]
    days: Annotated[list[Annotated[int, Field(ge=1, le=366)]], Field(min_length=1, max_length=8)] = [1, 7, 30]

    @field_validator("by", "days")
    @classmethod
    def _has_no_repeats(cls, values: list[Any]) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError("it repeats a value")
        return values


class Features(Section):
    history: int = Field(20, ge=1, le=1000)
    page_context: int = Field(10, ge=0, le=1000)
    candidates: int = Field(60, ge=0, le=10_000)
    attribution_minutes: int = Field(30, ge=0, lt=24 * 60)
    freshness: Literal["daily", "realtime"] = "daily"
    smoothing: float = Field(50, gt=0)
    counters: dict[Name, Counter] = {}
