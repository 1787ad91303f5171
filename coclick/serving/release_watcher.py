"""Following the live release as the pointer moves."""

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
    """Loads a new release in the first request that sees it or, if `patient`, only when refresh() is called."""

    def __init__(self, store: OnlineStore, patient: bool) -> None:
        self.store, self.patient = store, patient
        self.loaded: LoadedRelease | None = None
        self._loading = threading.Lock()
        self._incomplete: LoadedRelease | None = None
        self._stalled_until, self._stall_error = 0.0, ""

    @contextmanager
    def circuit_breaker(self) -> Iterator[None]:
        """After the store times out, a patient client's requests fail fast, and only refresh() waits for the store."""
        if time.monotonic() < self._stalled_until:
            raise Unavailable(self._stall_error)
        with self._detect_stalls():
            yield

    @contextmanager
    def _detect_stalls(self) -> Iterator[None]:
        started, timeout = time.monotonic(), self.store.settings.serving.store_timeout_seconds
        try:
            yield
        except Unavailable as error:
            if self.patient and time.monotonic() - started >= timeout:
                self._stalled_until, self._stall_error = time.monotonic() + 1 + 2 * timeout, str(error)
            raise

    def read_user(self, user: str) -> tuple[LoadedRelease, dict[str, Any]]:
        """A user's features and their release, in one round trip unless the pointer has moved."""
        if self.patient and not self.loaded:
            raise Unavailable(f"No release from {self.store.name} is loaded yet. `coclick status` says if one is live.")
        loaded = self.loaded or self.refresh()
        while True:
            values, pointer = self.store.read_user(loaded.release.generation, user, loaded.user_views)
            if pointer == loaded.pointer or (self.patient and self._is_retained(loaded, pointer)):
                # A request decodes only the keys that it needs of a counter.
                return loaded, {n: value if n.startswith("counter_") else decode(value) for n, value in values.items()}
            loaded = self.refresh()

    def refresh(self) -> LoadedRelease:
        # Read outside the lock first, so that a hung store blocks no other thread here.
        with self._detect_stalls():
            pointer, self._stalled_until = self.store.pointer(), 0
        if (loaded := self.loaded) and loaded.pointer == pointer:
            return loaded
        with self._loading:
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
                if failures and is_new and self.loaded and self._is_retained(self.loaded, pointer):
                    self._incomplete = loaded
                    raise Unavailable(failures[0])
                self.loaded, self._incomplete = loaded, None
            return self.loaded

    def _is_retained(self, loaded: LoadedRelease, pointer: bytes | None) -> bool:
        """Whether its generation is still stored. A removed one would give every user an empty history."""
        live = parse_pointer(pointer)
        return live is not None and loaded.release.generation in live.kept
