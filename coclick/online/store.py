"""The online store, in Feast's layout but reached directly: Feast takes seconds to import, and a server need not
have it. Beside Feast's rows it keeps what servers send: live clicks, their pages, and the journal."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pool, message_factory

from coclick.errors import Unavailable
from coclick.online import wire
from coclick.online.layout import LIVE, VIEWS, Release, value_schema_file
from coclick.online.shelf import Shelf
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

    @classmethod
    def encode(cls, batch: pa.RecordBatch, views: Sequence[str], generation: str) -> "Rows":
        names = VIEWS[views[0]].keys
        values = {view: [wire.encode_values(batch[name]) for name in VIEWS[view].features] for view in views}
        return cls(wire.encode_keys(wire.key_prefix(names, generation), batch[names[1]]), values)


class OnlineStore(ABC):
    """Any failure to reach it is an Unavailable."""

    name: str  # for messages, so without a password

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def live_release(self) -> Release | None:
        return self.release_in(self.pointer())

    def release_in(self, pointer: bytes | None) -> Release | None:
        return Release.model_validate_json(self.decode(pointer)) if pointer else None

    def point_to(self, release: Release) -> None:
        values = [wire.encode_values(pa.array([text])) for text in (release.generation, release.model_dump_json())]
        self.write([Rows(pa.array([POINTER_KEY]), {"release": values})])

    def decode(self, value: bytes) -> Any:
        return wire.decode(self._value.FromString(value))

    @cached_property
    def _value(self) -> Any:
        path, pool = value_schema_file(self.settings), descriptor_pool.DescriptorPool()
        Shelf(self.settings).fetch([path])
        if not path.exists():
            raise Unavailable(
                f"The online store {self.name} holds a release, but {path.parent} has no files of it. "
                "Bring the releases of the home that publishes there, or give this home a store of its own."
            )
        pool.AddSerializedFile(path.read_bytes())
        return message_factory.GetMessageClass(pool.FindMessageTypeByName("feast.types.Value"))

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
