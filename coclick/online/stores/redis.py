"""Redis as the online store: a hash for each entity, as Feast lays it out."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import mmh3
import pyarrow as pa
import pyarrow.compute as pc
import redis
from google.protobuf.timestamp_pb2 import Timestamp

from coclick.errors import CoclickError, Unavailable
from coclick.online import base
from coclick.online.feast_encoding import concat_bytes, entity_id_of, key_part, key_prefix, offsets_of
from coclick.online.redis_clients import Node, RedisClient, open_client
from coclick.settings import Settings
from coclick.spec.feature_views import PROJECT, View

SUFFIX = PROJECT.encode()
CLICKS, PAGE, REQUEST_LOG = f"{PROJECT}:clicks:", f"{PROJECT}:page:", f"{PROJECT}:journal"
ITEM, OWNER, FORGOTTEN = f"{PROJECT}:item:", f"{PROJECT}:owner", f"{PROJECT}:forgotten"
# Counts are fields of the pointer's hash, so whatever removes Feast's rows removes them too.
RELEASE, COUNT = base.POINTER_KEY + SUFFIX, "rows:"
# In a cluster each shard counts its own rows, so that one that loses rows loses their count. That hash lists the
# shards' tags, and has the live generation's total.
SHARD, SHARD_COUNTS, LIVE_ROWS = "shard:", f"{PROJECT}:rows:{{%s}}", "live"
REPLICATION_MILLISECONDS = 250
REPLICATION_SECONDS = 60


@cache
def _field(view: str, feature: str) -> bytes:
    return mmh3.hash(f"{view}:{feature}", signed=False).to_bytes(4, "little")


READ_POINTER = ("HGET", RELEASE, _field("release", "manifest"))


def connect(settings: Settings, timeout: float | None) -> base.OnlineStore:
    assert settings.online_store
    client = open_client(settings.online_store.get_secret_value(), timeout)
    return base.OnlineStore(
        settings, client.name, RedisFeatures(client), RedisLiveClicks(client), RedisRequestLog(client)
    )


@dataclass
class RedisFeatures(base.KeyValueStore):
    client: RedisClient
    _complete_until: float = 0

    def feast_config(self) -> dict[str, Any]:
        return self.client.address.feast_config()

    def prepare(self) -> None:
        try:
            reports = [node.call(("INFO", "memory"))[0] for node in self.client.nodes()]
        except Unavailable as error:
            if isinstance(error.__context__, redis.ResponseError):
                return  # managed services often deny INFO
            raise
        if any(b"maxmemory_policy:allkeys" in memory and b"\nmaxmemory:0\r" not in memory for memory in reports):
            raise CoclickError(
                f"The online store {self.client.name} evicts keys when it is full, and a user who was evicted would "
                "look new. Set its maxmemory-policy to noeviction."
            )

    def read(self, user_key: bytes | None, views: Mapping[str, View]) -> tuple[dict[str, bytes], bytes | None]:
        if not user_key:
            return {}, self.client.call(READ_POINTER)[0]
        fields = {feature: _field(name, feature) for name, view in views.items() for feature in view.features}
        values, pointer = self.client.call_in_order(("HMGET", user_key + SUFFIX, *fields.values()), READ_POINTER)
        if self.client.is_sharded and not any(values):
            self._require_live_rows()
        return {name: value for name, value in zip(fields, values, strict=True) if value is not None}, pointer

    def write(self, batches: Iterable[base.Rows]) -> None:
        """A batch and its count are sent together and once, so rows that a failover loses are not counted."""
        tags = {node: self.client.tag_of(node) for node in self.client.nodes()}
        counts = {node: SHARD_COUNTS % tag if tag else RELEASE for node, tag in tags.items()}
        self.client.call(*(("HSET", RELEASE, SHARD + tag, "") for tag in tags.values() if tag))
        for rows in batches:
            field = f"{COUNT}{rows.generation}"
            if self.client.is_sharded:
                self.client.call(("HINCRBY", RELEASE, field, 0))
            for node, indexes in self.client.split(concat_bytes(rows.keys, SUFFIX)).items():
                if node not in counts:
                    raise Unavailable(f"The online store {self.client.name} has changed its primaries. Run again.")
                part = rows if indexes is None else rows.take(indexes)
                with node.connection() as connection:
                    count = connection.pack_command("HINCRBY", counts[node], field, len(part.keys))
                    connection.send_packed_command([_hset_commands(part), *count])
                    for _ in range(len(part.keys) + 1):
                        connection.read_response()

    def write_pointer(self, pointer: base.Rows, generation: str, min_rows: int, confirm: Callable[[], None]) -> bool:
        for node in self.client.nodes():
            self._wait_for_replicas(node)
        node = self.client.node_of(RELEASE)
        commands = [("MULTI",), ("HSET", RELEASE, LIVE_ROWS, f"{min_rows} {generation}"), ("EXEC",)]
        while True:
            node.call(("WATCH", RELEASE))
            with node.connection() as watching:
                begin, live, end = (b"".join(watching.pack_command(*command)) for command in commands)
            if self.row_counts().get(generation, -1) < min_rows:
                node.call(("UNWATCH",))
                return False
            confirm()
            # Sent once, on the watching connection, so it fails if Redis has restarted or been emptied since.
            with node.connection() as connection:
                if connection is not watching:
                    continue
                connection.send_packed_command([begin, _hset_commands(pointer), live, end])
                if [connection.read_response() for _ in range(len(pointer.keys) + 3)][-1] is not None:
                    break
        self._wait_for_replicas(node)
        return True

    def interrupt_pointer_writes(self) -> None:
        with suppress(Unavailable):  # a full store refuses it, and must still be able to lose a generation
            self.client.call(("HSET", RELEASE, "interrupted", time.time_ns()))

    def row_counts(self) -> dict[str, int]:
        fields = _pairs(self.client.call(("HGETALL", RELEASE))[0])
        shards = list(map(_pairs, self.client.call(*(("HGETALL", key) for key in _shard_keys(fields)))))
        return {
            name[len(COUNT) :].decode(): sum(int(counts.get(name, 0)) for counts in (fields, *shards))
            for name in fields
            if name.startswith(COUNT.encode())
        }

    def delete_generation(self, generation: str) -> None:
        shards = _shard_keys(_pairs(self.client.call(("HGETALL", RELEASE))[0]))
        self.client.call(("HDEL", RELEASE, COUNT + generation), *(("HDEL", key, COUNT + generation) for key in shards))
        for keys in self.client.scan(b"", key_part("generation"), key_part(generation), SUFFIX):
            self.client.unlink(keys)

    def delete_users(self, users: Sequence[str]) -> None:
        prefix, deleted = key_prefix(base.USER_KEYS), set(users)
        for keys in self.client.scan(prefix):
            self.client.call(
                *(("DEL", key) for key in keys if entity_id_of(key.removesuffix(SUFFIX), prefix) in deleted)
            )

    def delete(self, view: str, keys: Sequence[bytes]) -> None:
        self.client.call(*(("DEL", key + SUFFIX) for key in keys))

    def owner(self) -> str | None:
        (record,) = self.client.call(("GET", OWNER))
        return record and record.decode()

    def set_owner(self, record: str, replace: bool) -> None:
        self.client.call(("SET", OWNER, record) if replace else ("SET", OWNER, record, "NX"))

    def _wait_for_replicas(self, node: Node) -> None:
        """Until the replicas that follow it have all that it has now, so that a failover loses none of it."""
        deadline, is_written = time.monotonic() + REPLICATION_SECONDS, False
        while replicas := _replica_count(node):
            if not is_written:
                # WAIT covers only what came before this connection's last write.
                tag, is_written = self.client.tag_of(node), True
                node.call(("HSET", SHARD_COUNTS % tag if tag else RELEASE, "waited", time.time_ns()))
            if node.call(("WAIT", replicas, REPLICATION_MILLISECONDS), reconnect=False)[0] >= replicas:
                return
            if time.monotonic() > deadline:
                raise Unavailable(f"A replica of the online store {self.client.name} is over a minute behind.")

    def _require_live_rows(self) -> None:
        """A shard that has come back empty would make its users look new. This looks at most once a second."""
        if time.monotonic() > self._complete_until:
            (live,) = self.client.call(("HGET", RELEASE, LIVE_ROWS))
            rows, _, generation = (live or b"0").decode().partition(" ")
            if self.row_counts().get(generation, 0) < int(rows):
                raise Unavailable(f"The online store {self.client.name} has lost rows. `coclick run` restores them.")
            self._complete_until = time.monotonic() + 1


@dataclass(frozen=True)
class RedisLiveClicks(base.LiveClickStore):
    client: RedisClient

    def add(self, clicks: Sequence[tuple[str, int, bytes]], keep: int) -> None:
        added = [("ZADD", CLICKS + user, at, click) for user, at, click in clicks]
        trimmed = {("ZREMRANGEBYRANK", CLICKS + user, 0, -keep - 1) for user, _, _ in clicks}
        self.client.call(*added, *trimmed)

    def latest(self, user: str, before: int, limit: int) -> list[bytes]:
        return self.client.call(("ZREVRANGEBYSCORE", CLICKS + user, f"({before}", "-inf", "LIMIT", 0, limit))[0]

    def expire(self, before: int) -> None:
        for keys in self.client.scan(CLICKS.encode()):
            self.client.call(*(("ZREMRANGEBYSCORE", key, "-inf", f"({before}") for key in keys))

    def delete_users(self, users: Sequence[str]) -> None:
        self.client.call(*(("DEL", CLICKS + user) for user in users))

    def add_pages(self, pages: dict[str, bytes]) -> None:
        seconds = int(base.PAGE_TTL.total_seconds())
        self.client.call(*(("SET", PAGE + request, page, "EX", seconds) for request, page in pages.items()))

    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]:
        return self.client.call(*(("GET", PAGE + request) for request in request_ids))

    def add_items(self, attributes: dict[str, bytes]) -> None:
        seconds = int(base.ITEM_TTL.total_seconds())
        self.client.call(*(("SET", ITEM + item, value, "EX", seconds) for item, value in attributes.items()))

    def items(self, item_ids: Sequence[str]) -> dict[str, bytes]:
        values = self.client.get_all([ITEM + item for item in item_ids])
        return {item: value for item, value in zip(item_ids, values, strict=True) if value}

    def add_forgotten(self, digests: dict[str, int]) -> None:
        self.client.call(*(("HSET", FORGOTTEN, digest, length) for digest, length in digests.items()))

    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]:
        if among is None:
            fields = _pairs(self.client.call(("HGETALL", FORGOTTEN))[0])
            return {digest.decode(): int(length) for digest, length in fields.items()}
        (lengths,) = self.client.call(("HMGET", FORGOTTEN, *among)) if among else [[]]
        return {digest: int(length) for digest, length in zip(among, lengths, strict=True) if length}


@dataclass(frozen=True)
class RedisRequestLog(base.RequestLogStore):
    client: RedisClient

    def append(self, batch: bytes) -> None:
        self.client.call(("XADD", REQUEST_LOG, "MAXLEN", "~", base.MAX_LOG_BATCHES, "*", "batch", batch))

    def drain(self, limit: int) -> Iterator[list[bytes]]:
        for last, _ in self.client.call(("XREVRANGE", REQUEST_LOG, "+", "-", "COUNT", 1))[0]:
            while batches := dict(self.client.call(("XRANGE", REQUEST_LOG, "-", last, "COUNT", limit))[0]):
                yield [batch for _, batch in batches.values()]
                self.client.call(("XDEL", REQUEST_LOG, *batches))


def _shard_keys(fields: dict[bytes, bytes]) -> list[str]:
    return [SHARD_COUNTS % name[len(SHARD) :].decode() for name in fields if name.startswith(SHARD.encode())]


def _replica_count(node: Node) -> int:
    try:
        (role,) = node.call(("ROLE",))
    except Unavailable as error:
        if isinstance(error.__context__, redis.ResponseError):
            return 0  # managed services often deny it
        raise
    return len(role[2]) if role[0] == b"master" else 0


def _pairs(reply: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _hset_commands(rows: base.Rows) -> memoryview:
    now = Timestamp(seconds=int(time.time())).SerializeToString()
    arguments: list[bytes | pa.Array] = [b"HSET", concat_bytes(rows.keys, SUFFIX)]
    for view, values in rows.values.items():
        arguments += [f"_ts:{view}".encode(), now]
        for feature, column in values.items():
            arguments += [_field(view, feature), column]
    return _pack_commands(arguments)


def _pack_commands(arguments: list[bytes | pa.Array]) -> memoryview:
    """One command for each row, in Redis's protocol. An argument is a constant or a column."""
    parts: list[bytes | pa.Array] = [b"*%d\r\n" % len(arguments)]
    for argument in arguments:
        if isinstance(argument, bytes):
            parts[-1] += b"$%d\r\n%b\r\n" % (len(argument), argument)
        else:
            parts[-1] += b"$"
            parts += [pc.binary_length(argument).cast(pa.string()).cast(pa.binary()), b"\r\n", argument, b"\r\n"]
    commands = concat_bytes(*parts)
    return memoryview(commands.buffers()[2])[: offsets_of(commands)[-1]]
