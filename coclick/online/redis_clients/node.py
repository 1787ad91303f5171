"""A connection to one Redis server for each thread, with commands sent in one round trip."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis

from coclick.errors import Unavailable

type Command = tuple[bytes | str | int, ...]
MOVED = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)


class Node:
    def __init__(self, store_name: str, connect: Callable[[], Any], can_move: bool = False) -> None:
        """If it `can_move` to another address, a connection that fails ends those of the other threads too."""
        self._store_name, self._connect, self._local = store_name, connect, threading.local()
        self._can_move = can_move

    def scan(self, *parts: bytes) -> Iterator[list[bytes]]:
        """The keys that start with the first part and have the others in order, in batches that delay no lookup."""
        pattern, cursor = b"".join(re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", part) + b"*" for part in parts), b""
        while cursor != b"0":
            # A cursor means nothing to the server that takes over in a failover, so only the first call may reconnect.
            command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000)
            ((cursor, keys),) = self.call(command, reconnect=not cursor)
            if keys:
                yield keys

    def call(self, *commands: Command, reconnect: bool = True) -> list[Any]:
        """Send commands in one round trip. They must be idempotent if it may `reconnect`."""
        try:
            with self.connection() as connection:
                connection.send_packed_command(connection.pack_commands(commands), check_health=False)
                return [connection.read_response() for _ in commands]
        except Unavailable as error:
            # Redis may have restarted, closed a connection that was idle, or become a replica.
            if reconnect and isinstance(error.__context__, redis.ConnectionError | redis.ReadOnlyError):
                return self.call(*commands, reconnect=False)
            raise

    def disconnect(self) -> None:
        if connection := self._connections().pop(os.getpid(), None):
            connection.disconnect()

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """This thread's connection, which is replaced after any error.

        Taking one from a pool for each request would double a lookup's time in Redis.
        """
        connections, process = self._connections(), os.getpid()
        try:
            if process not in connections:
                connections[process] = self._connect()
            yield connections[process]
        except BaseException as error:
            self.disconnect()  # the next request would otherwise get the unread replies
            if self._can_move and isinstance(error, MOVED):
                self._local = threading.local()
            if isinstance(error, redis.RedisError):
                cause = str(error).rstrip(".").partition(" : ")[0]
                raise Unavailable(f"The online store {self._store_name} cannot be used: {cause}.") from None
            raise

    def _connections(self) -> dict[int, Any]:
        """By process, since a forked one must not use its parent's."""
        return vars(self._local).setdefault("connections", {})
