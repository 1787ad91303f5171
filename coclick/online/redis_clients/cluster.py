"""Redis Cluster. Commands are routed here, since the library's cluster client cannot send a packed batch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa
import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from coclick.errors import Unavailable
from coclick.online.redis_clients.address import Host, RedisAddress
from coclick.online.redis_clients.node import Command, Node
from coclick.online.redis_clients.single import RedisClient


class ClusterClient(RedisClient):
    is_sharded = True

    def __init__(self, address: RedisAddress) -> None:
        self.address, self.name = address, address.name
        self._nodes: dict[Host, Node] = {}
        self._owners: list[Node] = []  # by slot
        self._failed: Node | None = None
        self._is_stale = True
        for host in address.hosts:
            self._node_at(host)

    def nodes(self) -> list[Node]:
        self._refresh()
        primaries = list(dict.fromkeys(self._owners))
        for node in primaries:
            node.call(("PING",))
        return primaries

    def node_of(self, key: bytes | str) -> Node:
        if self._is_stale:
            self._refresh()
        return self._owners[key_slot(key.encode() if isinstance(key, str) else key)]

    def split(self, keys: pa.Array) -> dict[Node, pa.Array | None]:
        indexes = defaultdict(list)
        for index, key in enumerate(keys.to_pylist()):
            indexes[self.node_of(key)].append(index)
        return {node: pa.array(each) for node, each in indexes.items()}

    def tag_of(self, node: Node) -> str:
        if node not in (owners := self._owners):
            raise Unavailable(f"The online store {self.name} has changed its primaries. Run again.")
        return next(tag for tag in map(str, count()) if owners[key_slot(tag.encode())] is node)

    def call(self, *commands: Command) -> list[Any]:
        try:
            return self._call(commands)
        except Unavailable as error:
            if isinstance(error.__context__, redis.TimeoutError):
                raise  # the caller's time is used up
        return self._call(commands, follow=True)

    def call_in_order(self, *commands: Command) -> list[Any]:
        return [self.call(command)[0] for command in commands]

    def get_all(self, keys: Sequence[str]) -> list[bytes | None]:
        return self.call(*(("GET", key) for key in keys))

    def unlink(self, keys: Sequence[bytes]) -> None:
        self.call(*(("UNLINK", key) for key in keys))

    def _call(self, commands: Sequence[Any], follow: bool = False) -> list[Any]:
        groups, replies = defaultdict(list), dict[int, Any]()
        for index, command in enumerate(commands):
            groups[self.node_of(command[1])].append(index)
        for node, indexes in groups.items():
            try:
                group = [commands[index] for index in indexes]
                answers = [self._follow(node, each) for each in group] if follow else node.call(*group)
                replies |= dict(zip(indexes, answers, strict=True))
            except Unavailable:
                self._failed, self._is_stale = node, True
                raise
        return [replies[index] for index in range(len(commands))]

    def _follow(self, node: Node, command: Command) -> Any:
        """While its slot is being moved, a key may be on either node."""
        try:
            return node.call(command)[0]
        except Unavailable as error:
            if not isinstance(redirect := error.__context__, redis.exceptions.AskError):
                raise
        return self._node_at(redirect.node_addr).call(("ASKING",), command)[1]

    def _refresh(self) -> None:
        error = Unavailable(f"The online store {self.name} cannot be used: no node serves some of its slots.")
        for host, node in sorted(self._nodes.copy().items(), key=lambda entry: entry[1] is self._failed):
            try:
                (ranges,) = node.call(("CLUSTER", "SLOTS"))
            except Unavailable as failure:
                error, self._failed = failure, node
                continue
            owners: list[Node] = []
            for first, last, *servers in sorted(ranges, key=lambda each: each[0]):
                primary, *_ = [self._node_at(((name or b"").decode() or host[0], port)) for name, port, *_ in servers]
                owners += [primary] * (last - first + 1)
            if len(owners) == REDIS_CLUSTER_HASH_SLOTS:
                self._owners, self._is_stale = owners, False
                return
        raise error

    def _node_at(self, host: Host) -> Node:
        if host not in self._nodes:
            self._nodes[host] = Node(self.name, partial(self.address.connect, host))
        return self._nodes[host]
