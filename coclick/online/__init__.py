"""What is published: releases, their generations of features, and the online store that holds them."""

from typing import TYPE_CHECKING

from coclick.settings import Settings

if TYPE_CHECKING:
    from coclick.online.store import OnlineStore


def open_store(settings: Settings, timeout: float | None = None) -> "OnlineStore":
    """The kind that the settings name; only that one is imported. `timeout` is the deadline of each call."""
    if settings.online_store:
        from coclick.online.redis import RedisStore

        return RedisStore(settings, timeout)
    from coclick.online.sqlite import SqliteStore

    return SqliteStore(settings, timeout)
