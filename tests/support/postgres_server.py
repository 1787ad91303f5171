"""A real PostgreSQL server on loopback, for as long as a test needs it."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.ports import free_port
from tests.support.programs import require


def new_database(url, name=None):
    name = name or f"shop_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


def program(name):
    debian = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    return Path(require("initdb", debian)).resolve().with_name(name)


@contextmanager
def postgres_server(user="coclick", password=None, port=None):
    """Yields the URL of its database `postgres`."""
    password, port = password or secrets.token_hex(12), port or free_port()
    # PostgreSQL refuses to run as root, and pytest's folders are closed to other users.
    owner = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def call(name, *arguments):
            command = [program(name), "-D", "data", *arguments]
            subprocess.run(command, user=owner, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        if owner:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, owner)
        call("initdb", "-U", user, "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        call("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield f"postgresql://{user}:{password}@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
