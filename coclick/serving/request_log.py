"""What a client tells the next daily run, by way of the store: a sample of its lookups, and its A/B answers."""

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
# The most that wait for a store that is down.
MAX_WAITING = 100_000
# However busy a client is, it samples no more lookups than one a second, after a burst of this many.
SAMPLE_BURST = 1000


def fingerprints(lookup: Lookup) -> dict[str, int]:
    """A hash of each feature, which is enough to tell whether the lake gives the same."""
    features: dict[str, Any] = {name: getattr(lookup, name) for name in ("history", "history_times", "context")}
    for entity, profiles in {"user": [lookup.user], "item": lookup.items}.items():
        features[f"{entity}_statistics"] = [(each.known, each.impressions, each.clicks, each.ctr) for each in profiles]
        features[f"{entity}_attributes"] = [each.attributes for each in profiles]
    features["neighbors"] = lookup.neighbors
    return {name: mmh3.hash(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)) for name, value in features.items()}


def read_batch(batch: bytes) -> list[dict[str, Any]]:
    return orjson.loads(zlib.decompress(batch))


class RequestLogger:
    """Entries are written in batches by a thread, so that no request waits for them or fails with them."""

    def __init__(self, store: OnlineStore) -> None:
        self.store = store
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING)
        self._process = os.getpid()
        self._timer: threading.Timer | None = None
        self._writing = threading.Lock()
        self._random, self._sampled_until = random.Random(), 0.0

    def draws_sample(self) -> bool:
        if self._random.random() >= self.store.settings.serving.parity_sample:
            return False
        now = time.time()
        if self._sampled_until > now:
            return False
        self._sampled_until = max(self._sampled_until, now - SAMPLE_BURST) + 1
        return True

    def add(self, kind: str, **entry: Any) -> None:
        if self._process != os.getpid():  # what was waiting at a fork is the parent's to write
            self._waiting.clear()
            self._process, self._timer, self._writing = os.getpid(), None, threading.Lock()
        self._waiting.append({"kind": kind, **entry})
        if self._timer is None:
            self._timer = timer = threading.Timer(FLUSH_SECONDS, self.flush)
            timer.daemon = True
            atexit.register(self.flush)
            timer.start()

    def flush(self) -> None:
        with self._writing:
            atexit.unregister(self.flush)
            self._timer = None
            entries = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if entries and self._process == os.getpid():
                try:
                    forgotten = forgotten_among(self.store, {entry["user_id"] for entry in entries})
                    if kept := [entry for entry in entries if entry["user_id"] not in forgotten]:
                        self.store.request_log.append(zlib.compress(orjson.dumps(kept), 1))
                except Unavailable as error:
                    log.warning("%d journal entries are waiting. %s", len(entries), error)
                    self._waiting.extendleft(reversed(entries))
