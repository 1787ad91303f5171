"""Keeping to the live release as the pointer moves."""

import threading
from typing import Any

from coclick.errors import Unavailable
from coclick.online.store import OnlineStore
from coclick.serving.edition import Edition


class Follower:
    """Opens a new release in the request that first meets it or, if it is `patient`, only when told to catch up."""

    def __init__(self, store: OnlineStore, patient: bool) -> None:
        self.store, self.patient = store, patient
        self.edition: Edition | None = None
        self._opening = threading.Lock()

    def read_user(self, user: str) -> tuple[Edition, dict[str, Any]]:
        """A user's features, and the release that they are of. Unless the pointer has moved, it is one round trip."""
        if self.patient and not self.edition:
            raise Unavailable(f"No release from {self.store.name} is loaded yet. `coclick status` says if one is live.")
        edition = self.edition or self.catch_up()
        while True:
            values, pointer = self.store.read_user(edition.release.generation, user)
            if pointer == edition.pointer or (self.patient and self._is_kept(edition, pointer)):
                return edition, {name: self.store.decode(value) for name, value in values.items()}
            edition = self.catch_up()

    def catch_up(self) -> Edition:
        # Asked outside the lock first, so that a store which hangs keeps no other thread waiting here.
        if (edition := self.edition) and edition.pointer == self.store.pointer():
            return edition
        with self._opening:
            pointer = self.store.pointer()
            if not self.edition or pointer != self.edition.pointer:
                release = self.store.release_in(pointer)
                if not pointer or not release:
                    raise Unavailable(f"No release is live in {self.store.name}. Make one with `coclick run`.")
                edition = Edition(self.store.settings, release, pointer, self.edition)
                if self.patient:
                    edition.warm()
                self.edition = edition
            return self.edition

    def _is_kept(self, edition: Edition, pointer: bytes | None) -> bool:
        """A generation that may have been removed would give every user an empty history."""
        live = self.store.release_in(pointer)
        return live is not None and edition.release.generation in live.kept
