"""Programs that some tests need, beside Python."""

import os
import shutil

import pytest

PACKAGES = {"java": "Java 17 or newer", "initdb": "PostgreSQL", "docker-compose": "Docker Compose 2"}


def require(program, path=None):
    """Gives its path. Without it the test is skipped or, where CI is set, fails."""
    if found := shutil.which(program) or (path and shutil.which(program, path=path)):
        return found
    reason = f"there is no {program} here: install {PACKAGES.get(program, program)}"
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
