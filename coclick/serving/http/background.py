"""A worker's two threads: one loads new releases, and one asks the store, so that a probe only reads the answer."""

import logging
import threading
from collections.abc import Callable

from coclick.errors import CoclickError
from coclick.serving.client import Client
from coclick.serving.http import metrics

log = logging.getLogger("uvicorn.error")

EVERY_SECONDS = 0.25


class BackgroundRefresh:
    def __init__(self, client: Client) -> None:
        self.client, self.is_ready = client, False
        self._trouble: str | None = None
        self._stop = threading.Event()

    def start(self) -> None:
        for work in (self._refresh, self._ask_store):
            work()
            threading.Thread(target=self._repeat, args=[work], daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stop.wait(EVERY_SECONDS):
            work()

    def _refresh(self) -> None:
        """What goes wrong is logged once, and not four times a second."""
        try:
            self.client.refresh()
            self._trouble = None
        except Exception as error:
            metrics.REFRESH_FAILURES.inc()
            if str(error) != self._trouble:
                log.warning("%s", error, exc_info=not isinstance(error, CoclickError))
            self._trouble = str(error)

    def _ask_store(self) -> None:
        try:
            self.is_ready = bool(self.client.ready())
        except Exception:
            self.is_ready = False
        if release := self.client.loaded():
            metrics.RELEASE_AGE.set(release.age_seconds)
