"""The networks, one to a file. docs/training.md says how to add one."""

from importlib import import_module
from typing import Any

from coclick.settings.learning import Network


def build_network(name: str, config: Network) -> Any:
    """The class NAME, in capitals, from the file NAME.py. It is a CtrNetwork, or else LightGBM's trees."""
    return getattr(import_module(f"{__name__}.{name}"), name.upper())(config)
