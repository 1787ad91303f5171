"""Keeping to the live release as the pointer moves."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from coclick.errors import Unavailable
from coclick.online.base import OnlineStore
from coclick.online.feast_encoding import decode
from coclick.release.manifest import parse_pointer
from coclick.serving.loaded_release import LoadedRelease

# A new release's models may still be on their way to this host. After this long it is served without them.
WAIT_FOR_MODELS = timedelta(minutes=5)


class ReleaseWatcher:
    """Opens a new release in the request that first meets it or, if it is `patient`, only when told to catch up."""

    def __init__(self, store: OnlineStore, patient: bool) -> None:
        self.store, self.patient = store, patient
        self.loaded: LoadedRelease | None = None
        self._opening = threading.Lock()
        self._incomplete: LoadedRelease | None = None
        self._stalled_until, self._stall = 0.0, ""

    @contextmanager
    def reaching_store(self) -> Iterator[None]:
        """While a server's store is stalled, its requests fail at once, and only catch_up() waits for an answer."""
        if time.monotonic() < self._stalled_until:
            raise Unavailable(self._stall)
        with self._noting_stalls():
            yield

    @contextmanager
    def _noting_stalls(self) -> Iterator[None]:
        started, timeout = time.monotonic(), self.store.settings.serving.store_timeout_seconds
        try:
            yield
        except Unavailable as error:
            if self.patient and time.monotonic() - started >= timeout:
                self._stalled_until, self._stall = time.monotonic() + 1 + 2 * timeout, str(error)
            raise

    def read_user(self, user: str) -> tuple[LoadedRelease, dict[str, Any]]:
        """A user's features, and the release that they are of. Unless the pointer has moved, it is one round trip."""
        if self.patient and not self.loaded:
            raise Unavailable(f"No release from {self.store.name} is loaded yet. `coclick status` says if one is live.")
        loaded = self.loaded or self.catch_up()
        while True:
            values, pointer = self.store.read_user(loaded.release.generation, user)
            if pointer == loaded.pointer or (self.patient and self._is_kept(loaded, pointer)):
                return loaded, {name: decode(value) for name, value in values.items()}
            loaded = self.catch_up()

    def catch_up(self) -> LoadedRelease:
        # Asked outside the lock first, so that a store which hangs keeps no other thread waiting here.
        with self._noting_stalls():
            pointer, self._stalled_until = self.store.pointer(), 0
        if (loaded := self.loaded) and loaded.pointer == pointer:
            return loaded
        with self._opening:
            pointer = self.store.pointer()
            if not self.loaded or pointer != self.loaded.pointer:
                release = parse_pointer(pointer)
                if not pointer or not release:
                    raise Unavailable(f"No release is live in {self.store.name}. Make one with `coclick run`.")
                loaded = self._incomplete
                if not loaded or loaded.pointer != pointer:
                    loaded = LoadedRelease(self.store.settings, release, pointer, self.loaded)
                failures = loaded.warm() if self.patient else []
                is_new = datetime.now(UTC) - release.released_at < WAIT_FOR_MODELS
                if failures and is_new and self.loaded and self._is_kept(self.loaded, pointer):
                    self._incomplete = loaded
                    raise Unavailable(failures[0])
                self.loaded, self._incomplete = loaded, None
            return self.loaded

    def _is_kept(self, loaded: LoadedRelease, pointer: bytes | None) -> bool:
        """A generation that may have been removed would give every user an empty history."""
        live = parse_pointer(pointer)
        return live is not None and loaded.release.generation in live.kept
