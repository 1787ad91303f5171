"""A real Redis on loopback."""

import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote

import redis

from tests.support.ports import free_port
from tests.support.programs import require

# Characters that mean something in a URL, in YAML and in Feast's connection string.
PASSWORD = "1,2$HOME/@: #"


@contextmanager
def redis_server(folder, port=None, **settings):
    """Yields its URL. It starts from the dump in `folder`, if there is one, and saves none unless told to."""
    port = port or free_port()
    options = {"bind": "127.0.0.1", "port": port, "dir": folder, "save": "", "requirepass": PASSWORD}
    options |= {name.replace("_", "-"): value for name, value in settings.items()}
    arguments = [argument for name, value in options.items() for argument in (f"--{name}", str(value))]
    url = f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/0"
    with subprocess.Popen([require("redis-server"), *arguments], stdout=subprocess.DEVNULL) as server:
        try:
            while not _is_up(url):
                assert server.poll() is None, "redis-server did not start"
                time.sleep(0.02)
            yield url
        finally:
            server.kill()


def _is_up(url):
    try:
        with redis.Redis.from_url(url, retry=None) as client:
            return client.ping()
    except redis.ConnectionError:
        return False
