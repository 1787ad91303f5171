"""External programs that some tests need."""

import os
import shutil

import pytest

PACKAGES = {"java": "Java 17 or newer", "initdb": "PostgreSQL", "docker-compose": "Docker Compose 2"}


def require(program, path=None):
    """The program's path. If it is missing, the test is skipped, or fails if CI is set."""
    if executable := shutil.which(program) or (path and shutil.which(program, path=path)):
        return executable
    package = "it with `make .cache/airflow-3.0`" if "airflow" in program else PACKAGES.get(program, program)
    reason = f"{program} was not found: install {package}"
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
