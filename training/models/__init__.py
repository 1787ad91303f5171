"""The networks, one to a file. docs/training.md says how to add one."""

from importlib import import_module

from coclick.settings.learning import Network
from coclick.training.models.base import CtrNetwork


def build_network(name: str, config: Network) -> CtrNetwork:
    """The class NAME, in capitals, from the file NAME.py."""
    return getattr(import_module(f"{__name__}.{name}"), name.upper())(config)
