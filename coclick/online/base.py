"""The three parts of an online store. Each raises Unavailable when it cannot be reached.

Features are kept in Feast's layout, but read and written directly: Feast takes seconds to import, and a serving host
need not have it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pyarrow as pa

from coclick.online import feast_encoding
from coclick.settings import Settings
from coclick.spec.feature_views import LIVE, VIEWS

USER_VIEWS = [name for name, view in VIEWS.items() if view.table == "user_features"]
USER_KEYS = VIEWS[USER_VIEWS[0]].keys
GENERATION_KEYS = sorted({view.keys for view in VIEWS.values() if "generation" in view.keys})
POINTER_KEY = feast_encoding.key_prefix(VIEWS["release"].keys, *LIVE.values())

# A click's page is from the same day or the day before.
PAGE_TTL = timedelta(days=2)
# Past this the oldest are dropped, so that a stopped pipeline cannot fill the store.
MAX_LOG_BATCHES = 1_000_000


@dataclass(frozen=True)
class Rows:
    """Encoded entities: their keys and, for each view, a column for each of its features."""

    keys: pa.Array
    values: dict[str, list[pa.Array]]
    generation: str | None = None

    @classmethod
    def encode(cls, batch: pa.RecordBatch, views: Sequence[str], generation: str) -> "Rows":
        names = VIEWS[views[0]].keys
        values = {view: [feast_encoding.encode_values(batch[name]) for name in VIEWS[view].features] for view in views}
        keys = feast_encoding.encode_keys(feast_encoding.key_prefix(names, generation), batch[names[1]])
        return cls(keys, values, generation)

    @classmethod
    def empty(cls, generation: str) -> "Rows":
        """Writing it starts the generation's row count."""
        return cls(pa.array([], pa.binary()), {}, generation)


class StorePart:
    """Maintenance that only a store in local files needs."""

    def discard_if_damaged(self) -> None:
        pass

    def compact(self) -> None:
        """Purge deleted rows from the file."""


class KeyValueStore(StorePart, ABC):
    """Features by key, a row count for each generation, and the pointer to the live release."""

    @abstractmethod
    def feast_config(self) -> dict[str, Any]:
        """The `online_store` section of feature_store.yaml."""

    @abstractmethod
    def read(self, user_key: bytes | None = None) -> tuple[dict[str, bytes], bytes | None]:
        """A user's encoded features, if one is named, and the encoded manifest. The manifest is never read first."""

    @abstractmethod
    def write(self, batches: Iterable[Rows]) -> None:
        """Store the rows, and add them to their generation's count."""

    @abstractmethod
    def write_pointer(self, pointer: Rows, generation: str, min_rows: int) -> bool:
        """Store it only if, in the same transaction, the generation's count is at least `min_rows`."""

    @abstractmethod
    def row_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def delete_generation(self, generation: str) -> None:
        """Its rows share a key prefix, since `generation` sorts first in a key."""

    @abstractmethod
    def delete_users(self, users: Sequence[str]) -> None:
        """From every generation."""

    def prepare(self) -> None:
        """Make the store ready to publish to, or say why it is not."""

    def owner(self) -> str | None:
        """The record of the home that publishes here. A store inside a home needs none."""
        return None

    def set_owner(self, record: str, replace: bool) -> None:
        pass


class LiveClickStore(StorePart, ABC):
    """Clicks and pages as servers send them, and the users whose clicks are dropped. Times are epoch microseconds."""

    @abstractmethod
    def add(self, clicks: Sequence[tuple[str, int, bytes]], keep: int) -> None:
        """Add each (user, time, click) that is not there yet, and keep only the user's newest `keep`."""

    @abstractmethod
    def latest(self, user: str, before: int, limit: int) -> list[bytes]:
        """Newest first."""

    @abstractmethod
    def expire(self, before: int) -> None: ...

    @abstractmethod
    def delete_users(self, users: Sequence[str]) -> None: ...

    @abstractmethod
    def add_pages(self, pages: dict[str, bytes]) -> None:
        """By request id, for PAGE_TTL."""

    @abstractmethod
    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def add_forgotten(self, digests: dict[str, int]) -> None:
        """The digests of forgotten users' ids, with the ids' lengths."""

    @abstractmethod
    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]: ...


class RequestLogStore(StorePart, ABC):
    """A queue from the servers to the next daily run."""

    @abstractmethod
    def append(self, batch: bytes) -> None: ...

    @abstractmethod
    def drain(self, limit: int) -> Iterator[list[bytes]]:
        """The batches so far, oldest first, `limit` at a time. Each list is deleted when the next is asked for."""


@dataclass(frozen=True)
class OnlineStore:
    settings: Settings
    name: str  # for messages, so without a password
    features: KeyValueStore
    clicks: LiveClickStore
    request_log: RequestLogStore

    def pointer(self) -> bytes | None:
        """The live release's manifest, still encoded."""
        return self.features.read()[1]

    def read_user(self, generation: str, user: str) -> tuple[dict[str, bytes], bytes | None]:
        return self.features.read(feast_encoding.key_prefix(USER_KEYS, generation, user))

    def delete_users(self, users: Sequence[str]) -> None:
        self.features.delete_users(users)
        self.clicks.delete_users(users)
        for part in (self.features, self.clicks, self.request_log):
            part.compact()

    def discard_if_damaged(self) -> None:
        for part in (self.features, self.clicks, self.request_log):
            part.discard_if_damaged()
