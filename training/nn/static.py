"""Static mode, in which no tensor's shape depends on its values, and nothing is read back from the device.

CUDA graphs, the compiler and ONNX need that. Outside it a layer may take shortcuts that pay on a CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Purpose = Literal["training", "export"]

_purpose: ContextVar[Purpose | None] = ContextVar("purpose", default=None)


def is_static() -> bool:
    return _purpose.get() is not None


def is_exporting() -> bool:
    """Whether ONNX is tracing a request, which is one page of many items."""
    return _purpose.get() == "export"


@contextmanager
def static_shapes(purpose: Purpose) -> Iterator[None]:
    token = _purpose.set(purpose)
    try:
        yield
    finally:
        _purpose.reset(token)
