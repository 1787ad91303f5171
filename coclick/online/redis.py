"""Redis as the online store: a hash for each entity, as Feast lays it out."""

import json
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mmh3
import pyarrow as pa
import pyarrow.compute as pc
import redis
from google.protobuf.timestamp_pb2 import Timestamp

from coclick.errors import CoclickError, Unavailable
from coclick.online.layout import PROJECT, VIEWS
from coclick.online.store import (
    GENERATION_KEYS,
    MOST_JOURNAL_BATCHES,
    PAGE_LIFE,
    POINTER_KEY,
    USER_KEYS,
    USER_VIEWS,
    OnlineStore,
    Rows,
)
from coclick.online.wire import joined, key_prefix, last_of_key, offsets_of
from coclick.settings import Settings

Command = tuple[bytes | str | int, ...]

SUFFIX = PROJECT.encode()
CLICKS, PAGE, JOURNAL = f"{PROJECT}:clicks:", f"{PROJECT}:page:", f"{PROJECT}:journal"
OWNER, FORGOTTEN = f"{PROJECT}:owner", f"{PROJECT}:forgotten"
# Counts are fields of the pointer's hash, so whatever removes Feast's rows removes them too.
RELEASE, COUNT = POINTER_KEY + SUFFIX, "rows:"
# A URL's own `timeout`, or its values for these, come first.
TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2}


def _field(view: str, feature: str) -> bytes:
    return mmh3.hash(f"{view}:{feature}", signed=False).to_bytes(4, "little")


USER_FIELDS = {feature: _field(view, feature) for view in USER_VIEWS for feature in VIEWS[view].features}
POINTER = ("HGET", RELEASE, _field("release", "manifest"))


class RedisStore(OnlineStore):
    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        super().__init__(settings)
        assert settings.online_store
        url = settings.online_store.get_secret_value()
        self._pool = redis.ConnectionPool.from_url(url, protocol=2)
        options = self._pool.connection_kwargs
        timeout = options.pop("timeout", timeout)
        for name, seconds in TIMEOUTS.items():
            options.setdefault(name, timeout or seconds)
        try:
            self._pool.connection_class(**options)
        except TypeError as error:
            raise CoclickError(f"The URL of `online_store` has an option that Redis's client lacks: {error}.") from None
        self._options: dict[str, Any] = {"host": "localhost", "port": 6379, "db": 0} | options
        self._is_secure = url.startswith("rediss")
        self._threads = threading.local()
        host = str(self._options["host"])
        self._address = f"{f'[{host}]' if ':' in host else host}:{self._options['port']}"
        self.name = f"redis://{self._address}/{self._options['db']}"

    def feast_config(self) -> dict[str, Any]:
        named = re.compile(r"db|username|password|ssl_.*")
        options = {name: value for name, value in self._options.items() if named.fullmatch(name)}
        options |= {"ssl": True} if self._is_secure else {}
        # Feast splits at commas, expands $NAME, and reads each value as JSON.
        escapes = {ord(","): r"\u002c", ord("$"): r"\u0024"}
        words = [f"{name}={json.dumps(value).translate(escapes)}" for name, value in options.items()]
        return {"type": "redis", "connection_string": ",".join([self._address, *words])}

    def prepare(self) -> None:
        try:
            (memory,) = self._call(("INFO", "memory"))
        except Unavailable as error:
            if isinstance(error.__context__, redis.ResponseError):
                return  # managed services often deny INFO
            raise
        if b"maxmemory_policy:allkeys" in memory and b"\nmaxmemory:0\r" not in memory:
            raise CoclickError(
                f"The online store {self.name} evicts keys when it is full, and a user who was evicted would look new. "
                "Set its maxmemory-policy to noeviction."
            )

    def pointer(self) -> bytes | None:
        return self._call(POINTER)[0]

    def read_user(self, generation: str, user: str) -> tuple[dict[str, bytes], bytes | None]:
        key = key_prefix(USER_KEYS, generation, user) + SUFFIX
        values, pointer = self._call(("HMGET", key, *USER_FIELDS.values()), POINTER)
        return {name: value for name, value in zip(USER_FIELDS, values, strict=True) if value is not None}, pointer

    def write(self, batches: Iterable[Rows]) -> None:
        self._call(("PING",))  # replaces a connection that has gone stale
        for rows in batches:
            count = [("HINCRBY", RELEASE, COUNT + rows.generation, len(rows.keys))] if rows.generation else []
            with self._connection() as connection:
                connection.send_packed_command([_hash_sets(rows), *connection.pack_commands(count)])
                for _ in range(len(rows.keys) + len(count)):
                    connection.read_response()

    def write_if_whole(self, rows: Rows, generation: str, count: int) -> bool:
        # Spark may write a part twice, so the count can be higher.
        while int(self._call(("WATCH", RELEASE), ("HGET", RELEASE, COUNT + generation))[1] or -1) >= count:
            # On the same connection and never sent again, so it fails if Redis has restarted or been emptied since.
            with self._connection() as connection:
                begin, end = (b"".join(connection.pack_command(word)) for word in ("MULTI", "EXEC"))
                connection.send_packed_command([begin, _hash_sets(rows), end])
                if [connection.read_response() for _ in range(len(rows.keys) + 2)][-1] is not None:
                    return True
        return False

    def generations(self) -> dict[str, int]:
        counts = _pairs(self._call(("HGETALL", RELEASE))[0]).items()
        return {name[len(COUNT) :].decode(): int(rows) for name, rows in counts if name.startswith(COUNT.encode())}

    def start_count(self, generation: str) -> None:
        self._call(("HSETNX", RELEASE, COUNT + generation, 0))

    def owner(self) -> str | None:
        (record,) = self._call(("GET", OWNER))
        return record and record.decode()

    def set_owner(self, record: str, replace: bool) -> None:
        self._call(("SET", OWNER, record) if replace else ("SET", OWNER, record, "NX"))

    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]:
        if among is None:
            return {key.decode(): int(length) for key, length in _pairs(self._call(("HGETALL", FORGOTTEN))[0]).items()}
        (lengths,) = self._call(("HMGET", FORGOTTEN, *among)) if among else [[]]
        return {digest: int(length) for digest, length in zip(among, lengths, strict=True) if length}

    def add_forgotten(self, digests: dict[str, int]) -> None:
        self._call(*(("HSET", FORGOTTEN, digest, length) for digest, length in digests.items()))

    def remove(self, generation: str) -> None:
        self._call(("HDEL", RELEASE, COUNT + generation))
        for names in GENERATION_KEYS:
            for keys in self._scan(key_prefix(names, generation)):
                self._call(("UNLINK", *keys))

    def forget(self, users: Sequence[str]) -> None:
        prefix, wanted = key_prefix(USER_KEYS), set(users)
        for keys in self._scan(prefix):
            self._call(*(("DEL", key) for key in keys if last_of_key(key.removesuffix(SUFFIX), prefix) in wanted))
        self.drop_clicks_of(users)

    def drop_clicks_of(self, users: Sequence[str]) -> None:
        self._call(*(("DEL", CLICKS + user) for user in users))

    def add_clicks(self, clicks: Sequence[tuple[str, int, bytes]], most: int) -> None:
        added = [("ZADD", CLICKS + user, at, click) for user, at, click in clicks]
        trimmed = {("ZREMRANGEBYRANK", CLICKS + user, 0, -most - 1) for user, _, _ in clicks}
        self._call(*added, *trimmed)

    def clicks(self, user: str, before: int, most: int) -> list[bytes]:
        return self._call(("ZREVRANGEBYSCORE", CLICKS + user, f"({before}", "-inf", "LIMIT", 0, most))[0]

    def drop_clicks(self, before: int) -> None:
        for keys in self._scan(CLICKS.encode()):
            self._call(*(("ZREMRANGEBYSCORE", key, "-inf", f"({before}") for key in keys))

    def add_pages(self, pages: dict[str, bytes]) -> None:
        seconds = int(PAGE_LIFE.total_seconds())
        self._call(*(("SET", PAGE + request, page, "EX", seconds) for request, page in pages.items()))

    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]:
        return self._call(*(("GET", PAGE + request) for request in request_ids))

    def add_to_journal(self, batch: bytes) -> None:
        self._call(("XADD", JOURNAL, "MAXLEN", "~", MOST_JOURNAL_BATCHES, "*", "batch", batch))

    def drain_journal(self, at_once: int) -> Iterator[list[bytes]]:
        for last, _ in self._call(("XREVRANGE", JOURNAL, "+", "-", "COUNT", 1))[0]:
            while batches := dict(self._call(("XRANGE", JOURNAL, "-", last, "COUNT", at_once))[0]):
                yield [batch for _, batch in batches.values()]
                self._call(("XDEL", JOURNAL, *batches))

    def _scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        """The keys with a prefix, few enough at a time that lookups do not wait."""
        pattern, cursor = re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", prefix) + b"*", b""
        while cursor != b"0":
            ((cursor, keys),) = self._call(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000))
            if keys:
                yield keys

    def _call(self, *commands: Command) -> list[Any]:
        """Send commands, which must bear being sent twice, in one round trip."""
        with self._connection() as connection:

            def exchange() -> list[Any]:
                connection.send_packed_command(connection.pack_commands(commands), check_health=False)
                return [connection.read_response() for _ in commands]

            try:
                return exchange()
            except redis.ConnectionError:
                # Redis may have restarted, or closed a connection that was idle.
                connection.disconnect()
                return exchange()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """This thread's own. Taking one from a pool for each request would double a lookup's time in Redis."""
        if getattr(self._threads, "process", None) != os.getpid():
            self._threads.process = os.getpid()
            self._threads.connection = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            yield self._threads.connection
        except BaseException as error:
            self._threads.connection.disconnect()  # replies that were not read would answer the next request
            if isinstance(error, redis.RedisError):
                raise Unavailable(f"The online store {self.name} cannot be used: {str(error).rstrip('.')}.") from None
            raise


def _pairs(words: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(words[::2], words[1::2], strict=True))


def _hash_sets(rows: Rows) -> memoryview:
    now = Timestamp(seconds=int(time.time())).SerializeToString()
    words: list[bytes | pa.Array] = [b"HSET", joined(rows.keys, SUFFIX)]
    for view, values in rows.values.items():
        words += [f"_ts:{view}".encode(), now]
        for feature, column in zip(VIEWS[view].features, values, strict=True):
            words += [_field(view, feature), column]
    return _packed(words)


def _packed(words: list[bytes | pa.Array]) -> memoryview:
    """One command for each row of the columns among the words, in Redis's protocol."""
    parts: list[bytes | pa.Array] = [b"*%d\r\n" % len(words)]
    for word in words:
        if isinstance(word, bytes):
            parts[-1] += b"$%d\r\n%b\r\n" % (len(word), word)
        else:
            parts[-1] += b"$"
            parts += [pc.binary_length(word).cast(pa.string()).cast(pa.binary()), b"\r\n", word, b"\r\n"]
    commands = joined(*parts)
    return memoryview(commands.buffers()[2])[: offsets_of(commands)[-1]]
