"""The rules of the graph and the features."""

from typing import Literal

from pydantic import Field, PositiveInt

from coclick.settings.section import Section, Share


class Graph(Section):
    days: int = Field(30, ge=1, le=366)
    window: int = Field(3, ge=1, le=100)
    session_gap_minutes: int = Field(30, ge=0)
    query_similarity: Share = 0.3
    user_cap: PositiveInt = 5
    neighbors: int = Field(20, ge=1, le=1000)


class Features(Section):
    history: int = Field(20, ge=1, le=1000)
    page_context: int = Field(10, ge=0, le=1000)
    candidates: int = Field(60, ge=0, le=10_000)
    attribution_minutes: int = Field(30, ge=0, lt=24 * 60)
    freshness: Literal["daily", "realtime"] = "daily"
    smoothing: float = Field(50, gt=0)
