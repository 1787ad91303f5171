"""The URL of `online_store`: redis[s][+sentinel|+cluster]://USER:PASSWORD@HOST:PORT,.../[PRIMARY/]DB?OPTIONS."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import redis

from coclick.errors import CoclickError

# Defaults. The URL can override them by name, or with `timeout`.
TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2}
PATHS = {
    "": (r"/?(?P<db>\d*)", "end with the number of a Redis database, such as /0"),
    "sentinel": (r"/(?P<primary>[^/]+)/?(?P<db>\d*)", "end with the primary's name, such as /mymaster/0"),
    "cluster": (r"/?(?P<db>0?)", "name no database, since a cluster has only one"),
}

type Host = tuple[str, int]


@dataclass(frozen=True)
class RedisAddress:
    kind: str
    hosts: list[Host]
    primary: str  # its name, for Sentinel
    sentinel_password: str | None
    is_secure: bool
    options: dict[str, Any]  # of a connection

    @classmethod
    def parse(cls, text: str, timeout: float | None) -> Self:
        url = urlsplit(text)
        scheme, _, kind = url.scheme.partition("+")
        login, at, listed = url.netloc.rpartition("@")
        if not (path := re.fullmatch(PATHS[kind][0], url.path)):
            raise CoclickError(f"Bad setting online_store: it must {PATHS[kind][1]}.")
        port = 26379 if kind == "sentinel" else 6379
        hosts = [(str((each := urlsplit(f"//{host}")).hostname), each.port or port) for host in listed.split(",")]
        if len(hosts) > 1 and not kind:
            raise CoclickError("Bad setting online_store: several hosts need redis+sentinel:// or redis+cluster://.")
        pool = redis.ConnectionPool.from_url(f"{scheme}://{login}{at}host/{path['db'] or 0}?{url.query}", protocol=2)
        options = {name: value for name, value in pool.connection_kwargs.items() if name not in ("host", "port")}
        timeout, sentinel_password = options.pop("timeout", timeout), options.pop("sentinel_password", None)
        options = {name: timeout or seconds for name, seconds in TIMEOUTS.items()} | options
        try:
            pool.connection_class(**options)
        except TypeError as error:
            raise CoclickError(f"The URL of `online_store` has an option that Redis's client lacks: {error}.") from None
        primary = unquote(path["primary"]) if kind == "sentinel" else ""
        return cls(kind, hosts, primary, sentinel_password, scheme == "rediss", options)

    @property
    def name(self) -> str:
        """For messages, so without a password."""
        path = {"": f"/{self.options['db']}", "sentinel": f"/{self.primary}/{self.options['db']}", "cluster": ""}
        return f"redis{'+' * bool(self.kind)}{self.kind}://{self._listed_hosts}{path[self.kind]}"

    def connect(self, host: Host) -> redis.Connection | redis.SSLConnection:
        return (redis.SSLConnection if self.is_secure else redis.Connection)(*host, **self.options)

    def feast_config(self) -> dict[str, Any]:
        supported = re.compile("username|password|ssl_.*" + "|db" * (self.kind != "cluster"))
        options = {name: value for name, value in self.options.items() if supported.fullmatch(name)}
        options |= {"ssl": True} if self.is_secure else {}
        options |= {"sentinel_kwargs": {"password": self.sentinel_password}} if self.sentinel_password else {}
        # Feast splits at commas, expands $NAME, and reads each value as JSON.
        escapes = {ord(","): r"\u002c", ord("$"): r"\u0024"}
        pairs = [f"{name}={json.dumps(value).translate(escapes)}" for name, value in options.items()]
        config = {"type": "redis", "connection_string": ",".join([self._listed_hosts, *pairs])}
        config |= {"redis_type": f"redis_{self.kind}"} if self.kind else {}
        return config | ({"sentinel_master": self.primary} if self.primary else {})

    @property
    def _listed_hosts(self) -> str:
        return ",".join(f"{f'[{host}]' if ':' in host else host}:{port}" for host, port in self.hosts)
