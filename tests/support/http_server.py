"""`coclick serve`, as a real process on loopback."""

import time
from contextlib import contextmanager, suppress

import httpx

from tests.support.ports import free_port


@contextmanager
def serving(home, workers=1, until="/readyz"):
    port = free_port()
    server = home.start("serve", "--port", str(port), "--workers", str(workers))
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as http:
            while True:
                assert server.poll() is None, server.stderr.read()
                with suppress(httpx.TransportError):
                    if http.get(until).is_success:
                        break
                time.sleep(0.1)
            yield http
    finally:
        server.terminate()
        assert "Traceback" not in server.communicate()[1]
