"""The HTTP server: the client's methods behind FastAPI, in several worker processes."""

import os
import resource
import tempfile
from contextlib import suppress

import uvicorn

from coclick.errors import CoclickError
from coclick.serving.http.protocol import DeadlineProtocol
from coclick.settings import Settings
from coclick.utils.network import is_loopback, require_free_port


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    if not settings.serving.token and not is_loopback(host):
        raise CoclickError(
            f"Listening on {host or 'every address'} needs a token. "
            "Set COCLICK_SERVING__TOKEN to a secret of 16 characters or more."
        )
    require_free_port(host, port)
    # Idle and slow clients must not use up the file descriptors that a health probe needs.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65_536) if hard_limit > 0 else 10_240, hard_limit))
    # The workers add up their metrics through files.
    with tempfile.TemporaryDirectory(prefix="coclick-metrics-") as metrics_dir:
        os.environ |= {"COCLICK_HOME": str(settings.home), "PROMETHEUS_MULTIPROC_DIR": metrics_dir}
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # parallelism comes from the workers
        uvicorn.run(
            "coclick.serving.http.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=DeadlineProtocol,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            # Loading a large release can keep a worker from answering its supervisor for a while.
            timeout_worker_healthcheck=120,
        )
