"""What is published: releases, their generations of features, and the online store that holds them."""

from typing import TYPE_CHECKING

from coclick.settings import Settings

if TYPE_CHECKING:
    from coclick.online.store import OnlineStore


def open_store(settings: Settings) -> "OnlineStore":
    """The kind that the settings name. Redis's client is imported only if it is used."""
    if settings.online_store:
        from coclick.online.redis import RedisStore

        return RedisStore(settings)
    from coclick.online.sqlite import SqliteStore

    return SqliteStore(settings)
