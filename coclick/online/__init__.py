"""The online store: features by key, live clicks, and the log of requests."""

from importlib import import_module
from pkgutil import iter_modules
from urllib.parse import urlsplit

from coclick.errors import CoclickError
from coclick.online import stores
from coclick.online.base import OnlineStore
from coclick.settings import Settings

EMBEDDED = "sqlite"
ALIASES = {scheme + kind: "redis" for scheme in ("redis", "rediss") for kind in ("", "+sentinel", "+cluster")}


def open_store(settings: Settings, timeout: float | None = None) -> OnlineStore:
    """Calls connect() in stores/SCHEME.py, for the scheme of `online_store`. `timeout` limits each call to it."""
    module = EMBEDDED
    if settings.online_store:
        scheme = urlsplit(settings.online_store.get_secret_value()).scheme
        schemes = {entry.name for entry in iter_modules(stores.__path__)} - {EMBEDDED} | ALIASES.keys()
        if scheme not in schemes:
            choices = " or ".join(f"{name}://" for name in sorted(schemes))
            raise CoclickError(f"Bad setting online_store: it must begin with {choices}. Leave it out for SQLite.")
        module = ALIASES.get(scheme, scheme)
    return import_module(f"{stores.__name__}.{module}").connect(settings, timeout)
