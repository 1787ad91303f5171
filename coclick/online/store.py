"""The online store, in Feast's layout but reached directly: Feast takes seconds to import, and a server need not
have it. Beside Feast's rows it keeps what servers send: live clicks, their pages, and the journal."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pyarrow as pa

from coclick.errors import Unavailable
from coclick.online import wire
from coclick.online.layout import LIVE, VIEWS, Release
from coclick.online.value_message import value_message
from coclick.settings import Settings

USER_VIEWS = [name for name, view in VIEWS.items() if view.table == "user_features"]
USER_KEYS = VIEWS[USER_VIEWS[0]].keys
GENERATION_KEYS = sorted({view.keys for view in VIEWS.values() if "generation" in view.keys})
POINTER_KEY = wire.key_prefix(VIEWS["release"].keys, *LIVE.values())

# A click's page is of its day or the day before.
PAGE_LIFE = timedelta(days=2)
# Past this the oldest are dropped, so that a pipeline which has stopped cannot fill the store.
MOST_JOURNAL_BATCHES = 1_000_000


@dataclass(frozen=True)
class Rows:
    """Some entities, encoded: their keys, and the values of each view's features in order."""

    keys: pa.Array
    values: dict[str, list[pa.Array]]
    generation: str | None = None  # the store counts each generation's rows

    @classmethod
    def encode(cls, batch: pa.RecordBatch, views: Sequence[str], generation: str) -> "Rows":
        names = VIEWS[views[0]].keys
        values = {view: [wire.encode_values(batch[name]) for name in VIEWS[view].features] for view in views}
        return cls(wire.encode_keys(wire.key_prefix(names, generation), batch[names[1]]), values, generation)


class OnlineStore(ABC):
    """Any failure to reach it is an Unavailable."""

    name: str  # for messages, so without a password

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def live_release(self) -> Release | None:
        return self.release_in(self.pointer())

    def release_in(self, pointer: bytes | None) -> Release | None:
        return Release.model_validate_json(self.decode(pointer)) if pointer else None

    def point_to(self, release: Release, rows: int) -> None:
        """Move the pointer, provided that the store has counted so many rows of the generation at that very moment."""
        values = [wire.encode_values(pa.array([text])) for text in (release.generation, release.model_dump_json())]
        if not self.write_if_whole(Rows(pa.array([POINTER_KEY]), {"release": values}), release.generation, rows):
            raise Unavailable(
                f"The online store {self.name} lost rows of {release.generation}, so it was not made live. "
                "`coclick run` publishes it again."
            )

    def decode(self, value: bytes) -> Any:
        return wire.decode(value_message().FromString(value))

    def owner(self) -> str | None:
        """The record of the home that publishes here. A store inside a home needs none."""
        return None

    def set_owner(self, record: str, replace: bool) -> None:
        return

    def discard_if_damaged(self) -> None:
        """A server of its own looks after its files."""
        return

    @abstractmethod
    def generations(self) -> dict[str, int]:
        """How many rows of each have been written, and not lost since."""

    @abstractmethod
    def start_count(self, generation: str) -> None: ...

    @abstractmethod
    def write_if_whole(self, rows: Rows, generation: str, count: int) -> bool: ...

    @abstractmethod
    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]:
        """The digests of forgotten users' ids, with the ids' lengths."""

    @abstractmethod
    def add_forgotten(self, digests: dict[str, int]) -> None: ...

    @abstractmethod
    def feast_config(self) -> dict[str, Any]:
        """The `online_store` of feature_store.yaml."""

    @abstractmethod
    def prepare(self) -> None:
        """Make the store fit to publish to, or say why it is not."""

    @abstractmethod
    def pointer(self) -> bytes | None:
        """The live release's manifest, still encoded."""

    @abstractmethod
    def read_user(self, generation: str, user: str) -> tuple[dict[str, bytes], bytes | None]:
        """A user's encoded features, and the pointer as it stood no earlier than they were read."""

    @abstractmethod
    def write(self, batches: Iterable[Rows]) -> None: ...

    @abstractmethod
    def remove(self, generation: str) -> None:
        """Feast cannot delete rows. `generation` sorts first in a key, so its rows share a prefix."""

    @abstractmethod
    def forget(self, users: Sequence[str]) -> None:
        """Erase the users' features, in every generation, and their live clicks."""

    @abstractmethod
    def drop_clicks_of(self, users: Sequence[str]) -> None: ...

    @abstractmethod
    def add_clicks(self, clicks: Sequence[tuple[str, int, bytes]], most: int) -> None:
        """Add each user, time and click unless it is there already, and keep the user's newest `most`."""

    @abstractmethod
    def clicks(self, user: str, before: int, most: int) -> list[bytes]:
        """The newest first. Times are epoch microseconds."""

    @abstractmethod
    def drop_clicks(self, before: int) -> None: ...

    @abstractmethod
    def add_pages(self, pages: dict[str, bytes]) -> None: ...

    @abstractmethod
    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def add_to_journal(self, batch: bytes) -> None: ...

    @abstractmethod
    def drain_journal(self, at_once: int) -> Iterator[list[bytes]]:
        """The batches so far, oldest first. Each list is removed once the caller has come back for more."""
