"""Importing optional and slow libraries."""

import importlib
import sys
from types import ModuleType

from coclick.errors import CoclickError

EXTRAS = {
    "airflow": "airflow psutil",
    "avro": "fastavro",
    "azure": "adlfs",
    "delta": "deltalake",
    "gcs": "gcsfs",
    "iceberg": "pyiceberg",
    "pipeline": "alembic duckdb feast filelock fsspec great_expectations jinja2 matplotlib sqlalchemy yaml",
    "s3": "s3fs",
    "serve": "fastapi prometheus_client uvicorn",
    "training": "safetensors torch",
}


def install_hint(module: str | None) -> str | None:
    """None if no extra has the module."""
    extra = next((extra for extra, modules in EXTRAS.items() if module in modules.split()), None)
    return extra and f'This needs {module}. Install the {extra} extra: pip install ".[{extra}]"'


def import_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise CoclickError(install_hint(error.name) or str(error)) from None


def import_without(name: str, unused: str) -> ModuleType:
    """Import a library without an optional dependency that it would load if installed."""
    if name in sys.modules or unused in sys.modules:
        return importlib.import_module(name)
    sys.modules[unused] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules[unused]
