"""moto's S3 server on loopback."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import pytest

from tests.support.ports import free_port, is_listening


@contextmanager
def s3_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, "moto's server did not start"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def aws_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """The URL of a new bucket. The environment points this process and its children at the server, and at no other."""
    import s3fs  # slow to import, and most tests do not need it

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in aws_variables(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    clear_s3_cache()
    url = f"s3://{uuid.uuid4().hex}"
    s3fs.S3FileSystem().mkdir(url)
    return url


def clear_s3_cache():
    """fsspec caches file systems, each with the environment from when it was created."""
    sys.modules["s3fs"].S3FileSystem.clear_instance_cache()
