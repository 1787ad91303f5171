"""A worker's two threads: one loads new releases, and one polls the store, so that a probe only reads a flag."""

import logging
import threading
from collections.abc import Callable

from coclick.errors import CoclickError
from coclick.serving.client import Client
from coclick.serving.http import metrics

log = logging.getLogger("uvicorn.error")

POLL_SECONDS = 0.25


class BackgroundRefresh:
    def __init__(self, client: Client) -> None:
        self.client, self.is_ready = client, False
        self._last_error: str | None = None
        self._stop = threading.Event()

    def start(self) -> None:
        for task in (self._refresh, self._check_readiness):
            task()
            threading.Thread(target=self._repeat, args=[task], daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _repeat(self, task: Callable[[], None]) -> None:
        while not self._stop.wait(POLL_SECONDS):
            task()

    def _refresh(self) -> None:
        """A repeated error is logged once, not four times a second."""
        try:
            self.client.refresh()
            self._last_error = None
        except Exception as error:
            metrics.REFRESH_FAILURES.inc()
            if str(error) != self._last_error:
                log.warning("%s", error, exc_info=not isinstance(error, CoclickError))
            self._last_error = str(error)

    def _check_readiness(self) -> None:
        try:
            self.is_ready = bool(self.client.ready())
        except Exception:
            self.is_ready = False
        if release := self.client.loaded():
            metrics.RELEASE_AGE.set(release.age_seconds)
