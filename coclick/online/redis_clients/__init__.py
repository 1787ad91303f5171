"""Clients for one Redis server, a primary that Sentinel names, and a cluster."""

from coclick.online.redis_clients.address import RedisAddress
from coclick.online.redis_clients.cluster import ClusterClient
from coclick.online.redis_clients.node import Node
from coclick.online.redis_clients.single import RedisClient, SentinelClient

__all__ = ["Node", "RedisClient", "open_client"]


def open_client(url: str, timeout: float | None) -> RedisClient:
    address = RedisAddress.parse(url, timeout)
    return {"": RedisClient, "sentinel": SentinelClient, "cluster": ClusterClient}[address.kind](address)
