"""Real Redis servers on loopback that fail over: a primary with a replica and Sentinel, or a cluster."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import quote

import redis

from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.redis_server import PASSWORD, redis_server
from tests.support.waiting import wait_until

# How long a primary is silent before it counts as down.
DOWN_MILLISECONDS = 1000


class Group(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.ports, self.pids = folder, [], {}

    def node(self, port):
        return redis.Redis("127.0.0.1", port, password=PASSWORD, retry=None, socket_timeout=1)

    def roles(self):
        roles = {}
        for port in self.ports:
            with suppress(redis.RedisError):
                roles[port] = self.node(port).info("replication")
        return roles

    def primaries(self):
        return [port for port, info in self.roles().items() if info["role"] == "master"]

    def kill(self, port, how=signal.SIGKILL):
        os.kill(self.pids[port], how)
        self.ports.remove(port)

    def _start(self, **settings):
        (folder := self.folder / str(port := free_port())).mkdir()
        self.enter_context(redis_server(folder, port, masterauth=PASSWORD, repl_diskless_sync_delay=0, **settings))
        self.ports.append(port)
        self.pids[port] = self.node(port).info("server")["process_id"]
        return port

    def _wait_for_replicas(self, count):
        def online():
            return sum(info.get("slave0", {}).get("state") == "online" for info in self.roles().values())

        wait_until(lambda: online() == count, 30)

    def _url(self, kind, ports):
        return f"redis+{kind}://:{quote(PASSWORD, safe='')}@{','.join(f'127.0.0.1:{port}' for port in ports)}"


class SentinelGroup(Group):
    def start(self):
        primary, replica, port = self._start(), self._start(), free_port()
        self.node(replica).replicaof("127.0.0.1", primary)
        self._wait_for_replicas(1)
        (config := self.folder / "sentinel.conf").write_text(f"""
            bind 127.0.0.1
            port {port}
            requirepass "a,$word"
            sentinel monitor shop 127.0.0.1 {primary} 1
            sentinel auth-pass shop {json.dumps(PASSWORD)}
            sentinel down-after-milliseconds shop {DOWN_MILLISECONDS}""")
        command = [require("redis-server"), config, "--sentinel"]
        self.callback(self.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).kill)
        self.sentinel = redis.Redis("127.0.0.1", port, password="a,$word", retry=None, protocol=2)
        wait_until(self._knows_the_replica, 30)
        # The first is down, as one may be.
        self.url = f"{self._url('sentinel', [free_port(), port])}/shop/1?sentinel_password={quote('a,$word')}"
        return self

    def has_recovered(self):
        return self.sentinel.sentinel_master("shop")["port"] in self.ports

    def _knows_the_replica(self):
        with suppress(redis.ConnectionError):
            return any(each["master-link-status"] == "ok" for each in self.sentinel.sentinel_slaves("shop"))


class ClusterGroup(Group):
    def start(self):
        settings = {"cluster_enabled": "yes", "cluster_node_timeout": DOWN_MILLISECONDS}
        hosts = [f"127.0.0.1:{self._start(**settings, cluster_port=free_port())}" for _ in range(6)]
        buses = {port: self.node(port).config_get("cluster-port")["cluster-port"] for port in self.ports}
        for number, port in enumerate(self.ports):
            self.command(port, "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                self.command(port, "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
        for port in self.ports[1:]:
            self.command(port, "MEET", "127.0.0.1", self.ports[0], buses[self.ports[0]])
        wait_until(lambda: self._all_report("cluster_known_nodes:6") and self.has_recovered(), 30)
        for primary, replica in zip(self.ports[:3], self.ports[3:], strict=True):
            wait_until(lambda primary=primary, replica=replica: self._replicate(primary, replica), 30)
        self._wait_for_replicas(3)
        wait_until(lambda: all(self.command(port, "NODES").count(b"slave") == 3 for port in self.ports), 30)
        self.url = self._url("cluster", [host.rpartition(":")[2] for host in hosts[:2]])
        return self

    def command(self, port, *arguments):
        connection = self.node(port).connection_pool.get_connection()
        connection.send_command("CLUSTER", *arguments)
        return connection.read_response()

    def has_recovered(self):
        return len(self.primaries()) >= 3 and self._all_report("cluster_state:ok")

    def _all_report(self, line):
        return all(line.encode() in self.command(port, "INFO") for port in self.ports)

    def _replicate(self, primary, replica):
        with suppress(redis.ResponseError):
            return self.command(replica, "REPLICATE", self.command(primary, "MYID"))
