"""Shadow models score a request after it has been answered, in a thread of their own, and the scores are logged."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from coclick.errors import CoclickError
from coclick.serving.rank_request import RankRequest
from coclick.serving.request_log import BURST, RateLimit
from coclick.settings.serving import Serving
from coclick.spec.features import CLICK

log = logging.getLogger("coclick")

# Longer lists would fill the log, and few of their items are shown.
MAX_ITEMS = 1000


class Shadow:
    def __init__(self, settings: Serving) -> None:
        self.models, self._limit = settings.shadow, RateLimit(settings.shadow_per_second)
        self._start()

    def submit(self, request: RankRequest, answering: str, scores: list[float], write: Callable[..., None]) -> None:
        """It never waits: a request over the rate limit, or one that finds the thread far behind, is skipped."""
        if self._pid != os.getpid():  # a thread does not survive a fork
            self._start()
        models = [name for name in self.models if name != answering and name in request.loaded.release.models]
        if models and len(request.items) <= MAX_ITEMS and len(self._pending) < BURST and self._limit.allows():
            # The caller may change the lists of its ranking.
            request = request._replace(items=request.items[:], candidates=request.candidates[:])
            answer = {"model": answering, "items": request.items, "scores": scores[:]}
            job = self._thread.submit(_score, request, models, answer, write)
            self._pending.add(job)
            job.add_done_callback(self._pending.discard)

    def wait(self) -> None:
        for job in self._pending.copy() if self._pid == os.getpid() else ():
            job.result()

    def _start(self) -> None:
        self._pid, self._thread, self._pending = os.getpid(), ThreadPoolExecutor(1, "shadow"), set[Future[None]]()


def _score(request: RankRequest, models: list[str], answer: dict[str, Any], write: Callable[..., None]) -> None:
    for name in models:
        try:
            request.loaded.ranker(name)  # loading it is not part of its latency
            started = time.perf_counter()
            scores = request.score(name).probabilities[CLICK]
        except CoclickError as error:
            log.warning("The shadow model %s did not score a request. %s", name, error)
        else:
            write(**answer, shadow=name, shadow_scores=scores, milliseconds=1000 * (time.perf_counter() - started))
