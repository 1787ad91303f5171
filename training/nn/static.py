"""Static mode, in which no tensor's shape depends on its values, and nothing is read back from the device.

CUDA graphs, the compiler and ONNX need that. Outside it a layer may take shortcuts that pay on a CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_static = ContextVar("is_static", default=False)


def is_static() -> bool:
    return _is_static.get()


@contextmanager
def static_shapes() -> Iterator[None]:
    token = _is_static.set(True)
    try:
        yield
    finally:
        _is_static.reset(token)
