"""A connection to Redis for each thread, with commands sent in one round trip."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis

from coclick.errors import CoclickError, Unavailable

type Command = tuple[bytes | str | int, ...]
# Defaults. The URL can override them by name, or with `timeout`.
TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2}


class RedisClient:
    def __init__(self, url: str, timeout: float | None) -> None:
        if not (urlsplit(url).path[1:] or "0").isdigit():
            raise CoclickError("Bad setting online_store: it must end with the number of a Redis database, such as /0.")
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
        self._local = threading.local()
        host = str(self._options["host"])
        self._address = f"{f'[{host}]' if ':' in host else host}:{self._options['port']}"
        self.name = f"redis://{self._address}/{self._options['db']}"

    def feast_config(self) -> dict[str, Any]:
        supported = re.compile(r"db|username|password|ssl_.*")
        options = {name: value for name, value in self._options.items() if supported.fullmatch(name)}
        options |= {"ssl": True} if self._is_secure else {}
        # Feast splits at commas, expands $NAME, and reads each value as JSON.
        escapes = {ord(","): r"\u002c", ord("$"): r"\u0024"}
        pairs = [f"{name}={json.dumps(value).translate(escapes)}" for name, value in options.items()]
        return {"type": "redis", "connection_string": ",".join([self._address, *pairs])}

    def scan(self, *parts: bytes) -> Iterator[list[bytes]]:
        """The keys that start with the first part and have the others in order, in batches that delay no lookup."""
        pattern, cursor = b"".join(re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", part) + b"*" for part in parts), b""
        while cursor != b"0":
            ((cursor, keys),) = self.call(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000))
            if keys:
                yield keys

    def call(self, *commands: Command) -> list[Any]:
        """Send commands, which must be idempotent, in one round trip."""
        with self.connection() as connection:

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
    def connection(self) -> Iterator[Any]:
        """This thread's connection. Taking one from a pool for each request would double a lookup's time in Redis."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.pid = os.getpid()
            self._local.connection = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            yield self._local.connection
        except BaseException as error:
            self._local.connection.disconnect()  # the next request would otherwise get the unread replies
            if isinstance(error, redis.RedisError):
                raise Unavailable(f"The online store {self.name} cannot be used: {str(error).rstrip('.')}.") from None
            raise
