"""The feature tables: pages and clicks as the rules see them, each day's online features, and the samples."""

from typing import Any

from coclick.settings import Settings
from coclick.storage.tables import Table, around_today, since_yesterday, today, until_tomorrow, window, yesterday


def _statistics(settings: Settings, entity: str) -> dict[str, Any]:
    return {"entity": entity, "days": settings.graph.days, "smoothing": settings.features.smoothing}


BOTS = Table(
    name="bots",
    reads={"clicks": today},
    parameters=lambda settings: {"max_user_clicks": settings.logs.max_user_clicks},
)

PAGES = Table(name="pages", reads={"page_views": since_yesterday, "bots": since_yesterday})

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
    parameters=lambda settings: _statistics(settings, "item"),
    settles=True,
    serves_next_day=True,
)

USER_FEATURES = Table(
    name="user_features",
    reads={"counts": window, "behaviour": window},
    snapshot="users",
    parameters=lambda settings: {**_statistics(settings, "user"), "history": settings.features.history},
    settles=True,
    serves_next_day=True,
)

SAMPLES = Table(
    name="samples",
    reads={
        "pages": until_tomorrow,
        "behaviour": until_tomorrow,
        "candidates": around_today,
        "user_features": yesterday,
    },
    parameters=lambda settings: settings.features.model_dump(include={"history", "candidates", "freshness"}),
    settles=True,
)
