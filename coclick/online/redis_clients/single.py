"""A Redis with one primary, at a fixed address or wherever Sentinel says it is now."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

from coclick.online.redis_clients.address import TIMEOUTS, RedisAddress
from coclick.online.redis_clients.node import Command, Node


class RedisClient:
    is_sharded = False

    def __init__(self, address: RedisAddress) -> None:
        self.address, self.name = address, address.name
        self._node = Node(self.name, partial(address.connect, address.hosts[0]))

    def nodes(self) -> list[Node]:
        """The current primaries, each with a working connection."""
        self._node.call(("PING",))
        return [self._node]

    def node_of(self, key: bytes | str) -> Node:
        return self._node

    def split(self, keys: pa.Array) -> dict[Node, pa.Array | None]:
        """The indexes of each primary's keys, or None for all."""
        return {self._node: None}

    def tag_of(self, node: Node) -> str | None:
        """A hash tag that puts a key on this primary, if there are several."""
        return None

    def call(self, *commands: Command) -> list[Any]:
        """Idempotent commands of one key each. Only those of the same key are sure to run in order."""
        return self._node.call(*commands)

    def call_in_order(self, *commands: Command) -> list[Any]:
        return self._node.call(*commands)

    def get_all(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._node.call(("MGET", *keys))[0]

    def unlink(self, keys: Sequence[bytes]) -> None:
        self._node.call(("UNLINK", *keys))

    def scan(self, *parts: bytes) -> Iterator[list[bytes]]:
        for node in self.nodes():
            yield from node.scan(*parts)


class SentinelClient(RedisClient):
    def __init__(self, address: RedisAddress) -> None:
        self.address, self.name = address, address.name
        secure = {"ssl": True} if address.is_secure else {}
        shared = {name: value for name, value in address.options.items() if name in TIMEOUTS or name.startswith("ssl_")}
        # Trying the next sentinel is quicker than trying the same one again.
        options = shared | secure | {"password": address.sentinel_password, "retry": Retry(NoBackoff(), 0)}
        sentinels = Sentinel(address.hosts, sentinel_kwargs=options | {"protocol": 2})
        self._node = Node(self.name, lambda: address.connect(sentinels.discover_master(address.primary)), can_move=True)

    def nodes(self) -> list[Node]:
        self._node.disconnect()  # a primary that was replaced while it is up still takes writes for some seconds
        return super().nodes()
