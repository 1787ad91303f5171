"""The feature tables: pages and clicks as the rules see them, each day's online features, and the samples."""

from dataclasses import replace
from typing import Any

from coclick.settings import Settings
from coclick.storage.slices import Slicing
from coclick.storage.tables import (
    Table,
    around_today,
    since_yesterday,
    today,
    tomorrow,
    until_tomorrow,
    window,
    yesterday,
)


def _statistics(settings: Settings) -> dict[str, Any]:
    return {"days": settings.graph.days, "smoothing": settings.features.smoothing}


BOTS = Table(
    name="bots",
    reads={"clicks": today},
    parameters=lambda settings: {"max_user_clicks": settings.logs.max_user_clicks},
)

PAGES = Table(
    name="pages",
    reads={"page_views": since_yesterday, "bots": since_yesterday},
    slicing=Slicing("page_views", "request_id", row_bytes=150),
)

BEHAVIOUR = Table(
    name="behaviour",
    reads={"clicks": today, "bots": today, "pages": since_yesterday},
    parameters=lambda settings: settings.features.model_dump(include={"attribution_minutes", "page_context"}),
)

COUNTS = Table(name="counts", reads={"pages": since_yesterday, "behaviour": since_yesterday})

ITEM_FEATURES = Table(
    name="item_features",
    reads={"counts": window, "neighbors": today},
    snapshot="items",
    parameters=_statistics,
    settles=True,
    serves_next_day=True,
    slicing=Slicing("neighbors", "item_id", row_bytes=400, shared="parts/overall"),
)

USER_FEATURES = Table(
    name="user_features",
    reads={"counts": window, "behaviour": window},
    snapshot="users",
    parameters=lambda settings: {**_statistics(settings), "history": settings.features.history},
    slicing=Slicing("behaviour", "user_id", row_bytes=750, shared="parts/overall"),
)

VISITORS = replace(
    USER_FEATURES,
    name="visitors",
    reads={**USER_FEATURES.reads, "pages": tomorrow},
    settles=True,
    serves_next_day=True,
    slicing=Slicing("pages", "user_id", row_bytes=20_000, shared="parts/overall"),
)

SAMPLES = Table(
    name="samples",
    reads={
        "pages": until_tomorrow,
        "behaviour": until_tomorrow,
        "candidates": around_today,
        "visitors": yesterday,
    },
    parameters=lambda settings: settings.features.model_dump(include={"history", "candidates", "freshness"}),
    settles=True,
    slicing=Slicing("pages", "event_time", row_bytes=10_000),
)
