"""Network addresses."""

import ipaddress
import socket
from urllib.parse import urlsplit

from coclick.errors import CoclickError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_loopback_url(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "localhost")


def require_free_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise CoclickError(f"Cannot listen on {host}:{port}: {cause}. Give another --host or --port.") from None
