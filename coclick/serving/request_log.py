"""The request log: sampled lookups, A/B answers and shadow scores, passed through the store to the next run."""

import atexit
import logging
import os
import random
import threading
import time
import zlib
from collections import deque
from typing import Any

import mmh3
import orjson

from coclick.errors import Unavailable
from coclick.online.base import OnlineStore
from coclick.serving.live_clicks import forgotten_among
from coclick.serving.responses import Lookup

log = logging.getLogger("coclick")

FLUSH_SECONDS = 1
# The most entries buffered while the store is down.
MAX_BUFFERED = 100_000
# Sampling and shadow scoring are limited to a rate, after a burst of this many requests.
BURST = 1000


def fingerprints(lookup: Lookup) -> dict[str, int]:
    """A hash of each feature, which is enough to tell whether the lake gives the same values."""
    features: dict[str, Any] = {name: getattr(lookup, name) for name in ("history", "history_times", "context")}
    for entity, profiles in {"user": [lookup.user], "item": lookup.items}.items():
        features[f"{entity}_statistics"] = [(row.known, row.impressions, row.clicks, row.ctr) for row in profiles]
        # A new item's attributes were sent to the server, and are not in the lake.
        features[f"{entity}_attributes"] = [row.attributes if row.known else {} for row in profiles]
    features["neighbors"] = lookup.neighbors
    return {name: mmh3.hash(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)) for name, value in features.items()}


def read_batch(batch: bytes) -> list[dict[str, Any]]:
    return orjson.loads(zlib.decompress(batch))


class RateLimit:
    def __init__(self, per_second: float) -> None:
        self._interval, self._used_until = 1 / per_second, 0.0

    def allows(self) -> bool:
        if self._used_until > (now := time.time()):
            return False
        self._used_until = max(self._used_until, now - BURST * self._interval) + self._interval
        return True


class RequestLogger:
    """A background thread writes entries in batches, so that logging never delays or fails a request."""

    def __init__(self, store: OnlineStore) -> None:
        self.store = store
        self._buffer: deque[dict[str, Any]] = deque(maxlen=MAX_BUFFERED)
        self._pid = os.getpid()
        self._timer: threading.Timer | None = None
        self._writing = threading.Lock()
        self._random, self._sampling = random.Random(), RateLimit(1)

    def should_sample(self) -> bool:
        return self._random.random() < self.store.settings.serving.parity_sample and self._sampling.allows()

    def add(self, kind: str, **entry: Any) -> None:
        if self._pid != os.getpid():  # the parent writes the entries buffered before a fork
            self._buffer.clear()
            self._pid, self._timer, self._writing = os.getpid(), None, threading.Lock()
        self._buffer.append({"kind": kind, **entry})
        if self._timer is None:
            self._timer = timer = threading.Timer(FLUSH_SECONDS, self.flush)
            timer.daemon = True
            atexit.register(self.flush)
            timer.start()

    def flush(self) -> None:
        with self._writing:
            atexit.unregister(self.flush)
            self._timer = None
            entries = [self._buffer.popleft() for _ in range(len(self._buffer))]
            if entries and self._pid == os.getpid():
                try:
                    forgotten = forgotten_among(self.store, {entry["user_id"] for entry in entries})
                    if kept := [entry for entry in entries if entry["user_id"] not in forgotten]:
                        self.store.request_log.append(zlib.compress(orjson.dumps(kept), 1))
                except Unavailable as error:
                    log.warning("%d request log entries are waiting to be written. %s", len(entries), error)
                    self._buffer.extendleft(reversed(entries))
                    atexit.register(self.flush)
