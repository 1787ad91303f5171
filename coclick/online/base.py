"""The three parts of an online store. Each raises Unavailable when it cannot be reached.

Features are kept in Feast's layout, but read and written directly: Feast takes seconds to import, and a serving host
need not have it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from coclick.online import feast_encoding
from coclick.settings import Settings
from coclick.spec.feature_views import LIVE, VIEWS, View, views_on
from coclick.spec.features import KEY_SEPARATOR

USER_VIEWS = views_on("user_features")
USER_KEYS = VIEWS["user_profile"].keys
POINTER_KEY = feast_encoding.key_prefix(VIEWS["release"].keys, *LIVE.values())

# A click's page is from the same day or the day before.
PAGE_TTL = timedelta(days=2)
# Long enough for a new item to reach a release, even if a few runs fail.
ITEM_TTL = timedelta(days=7)
# Past this the oldest are dropped, so that a stopped pipeline cannot fill the store.
MAX_LOG_BATCHES = 1_000_000


@dataclass(frozen=True)
class Rows:
    """Encoded entities: their keys and, for each view, a column for each of its features."""

    keys: pa.Array
    values: dict[str, dict[str, pa.Array]]
    generation: str | None = None

    @classmethod
    def encode(cls, batch: pa.RecordBatch, views: Mapping[str, View], generation: str) -> Rows:
        """From the rows of a table that the views share."""
        columns, first = dict(zip(batch.column_names, batch.columns, strict=True)), next(iter(views.values()))
        if first.key_parts:
            parts = pc.split_pattern(batch["key"], KEY_SEPARATOR, max_splits=len(first.key_parts) - 1)
            columns = {name: pc.list_element(parts, slot) for slot, name in enumerate(first.key_parts)}
            columns |= dict.fromkeys(first.features, batch["counter"])
        values = {
            name: {feature: feast_encoding.encode_values(columns[feature]) for feature in view.features}
            for name, view in views.items()
        }
        prefix = feast_encoding.key_prefix(first.keys, generation)
        return cls(feast_encoding.encode_keys(prefix, *map(columns.get, first.keys[1:])), values, generation)

    def take(self, indexes: pa.Array) -> Rows:
        values = {view: {name: each.take(indexes) for name, each in row.items()} for view, row in self.values.items()}
        return Rows(self.keys.take(indexes), values, self.generation)

    @classmethod
    def empty(cls, generation: str) -> Rows:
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
    def read(self, user_key: bytes | None, views: Mapping[str, View]) -> tuple[dict[str, bytes], bytes | None]:
        """A user's encoded features, if one is named, and the encoded manifest. The manifest is never read first.

        `views` are the user's views, with the features that the key's generation has.
        """

    @abstractmethod
    def write(self, batches: Iterable[Rows]) -> None:
        """Store the rows, and add them to their generation's count."""

    @abstractmethod
    def write_pointer(self, pointer: Rows, generation: str, min_rows: int, confirm: Callable[[], None]) -> bool:
        """Store it only if, in the same transaction, the generation has `min_rows` and `confirm` does not raise."""

    def interrupt_pointer_writes(self) -> None:
        """Make a write_pointer() that is under way in another process confirm again."""

    @abstractmethod
    def row_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def delete_generation(self, generation: str) -> None:
        """From every view. A key has its names, the first of which is `generation`, and then its values."""

    @abstractmethod
    def delete_users(self, users: Sequence[str]) -> None:
        """From every generation."""

    @abstractmethod
    def delete(self, view: str, keys: Sequence[bytes]) -> None:
        """These entities, which no other view has."""

    def prepare(self) -> None:
        """Make the store ready to publish to, or say why it is not."""

    def owner(self) -> str | None:
        """The record of the home that publishes here. A store inside a home needs none."""
        return None

    def set_owner(self, record: str, replace: bool) -> None:
        pass


class LiveClickStore(StorePart, ABC):
    """Clicks, pages and new items as servers send them, and the users whose clicks are dropped.

    Times are epoch microseconds.
    """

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
    def add_items(self, attributes: dict[str, bytes]) -> None:
        """By item id, for ITEM_TTL."""

    @abstractmethod
    def items(self, item_ids: Sequence[str]) -> dict[str, bytes]: ...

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
        return self.features.read(None, {})[1]

    def read_user(self, generation: str, user: str, views: Mapping[str, View]) -> tuple[dict[str, bytes], bytes | None]:
        return self.features.read(feast_encoding.key_prefix(USER_KEYS, generation, user), views)

    def delete_users(self, users: Sequence[str]) -> None:
        self.features.delete_users(users)
        self.clicks.delete_users(users)
        for part in (self.features, self.clicks, self.request_log):
            part.compact()

    def discard_if_damaged(self) -> None:
        for part in (self.features, self.clicks, self.request_log):
            part.discard_if_damaged()
