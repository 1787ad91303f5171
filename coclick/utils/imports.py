"""Importing a slow library without an optional dependency that it would load if installed."""

import importlib
import sys
from types import ModuleType


def import_without(name: str, unused: str) -> ModuleType:
    if name in sys.modules or unused in sys.modules:
        return importlib.import_module(name)
    sys.modules[unused] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules[unused]
