"""The types that a feature can have, one to a file. Each says how its values are stored, parsed and encoded."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coclick.feature_types.base import FeatureType

TYPE_NAMES = [module.name for module in iter_modules(__path__) if module.name != "base" and module.name[0] != "_"]
# A counter is declared by its keys, and not by naming a column.
COLUMN_TYPES = [name for name in TYPE_NAMES if name != "counter"]


@cache
def feature_type(name: str) -> FeatureType:
    """The class NAME, capitalised, from the file NAME.py."""
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())()
