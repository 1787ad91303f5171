"""Coclick: a feature store and retraining system for click-through-rate models."""

from typing import TYPE_CHECKING, Any

from coclick.errors import CoclickError

if TYPE_CHECKING:
    from coclick.serving.client import Client

__all__ = ["Client", "CoclickError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that parsing a DAG or printing --help stays quick.
    if name == "Client":
        from coclick.serving.client import Client

        return Client
    raise AttributeError(f"module 'coclick' has no attribute {name!r}")
