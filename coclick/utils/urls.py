"""Databases' URLs, and the secrets in them."""

import re

PASSWORD = re.compile(r"(://[^/@:\s]*):\S*@")
SECRET_PARAMETER = re.compile(r"(?i)(?<=[?&])[^=&]*(?:pass|pwd|token|secret|key|odbc)[^=&]*=([^&]*)&?")


def without_password(url: str) -> str:
    return SECRET_PARAMETER.sub("", PASSWORD.sub(r"\1@", url)).rstrip("?&")


def is_database(location: str) -> bool:
    """Whether it is a URL, and none of fsspec's."""
    import fsspec

    scheme = re.match(r"([\w+]+)://", location)
    return bool(scheme and scheme[1] not in fsspec.available_protocols())
