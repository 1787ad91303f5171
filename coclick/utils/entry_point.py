"""Running a command-line program: log lines on standard error, and one message for a failure."""

import atexit
import gc
import logging
import re
import sys

import typer

from coclick.errors import CoclickError
from coclick.utils.imports import install_hint


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from coclick.utils.progress import console

        console.print(self.format(record), markup=False, highlight=False, emoji=False, soft_wrap=True)


def _skip_final_collection() -> None:
    """It takes seconds once PyTorch and Feast are loaded."""
    # DuckDB aborts the process unless its namespace is cleared, which Python does for a module that is still in use.
    cycle: list[object] = [sys.modules.get("duckdb")]
    cycle.append(cycle)
    gc.freeze()


def run_app(app: typer.Typer) -> None:
    # Imports make millions of objects and no garbage. Searching them for cycles takes a quarter of their time.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)
    log = logging.getLogger("coclick")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_ConsoleHandler()], False
    try:
        app()
    except CoclickError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if hint := install_hint(error.name):
            sys.exit(f"Error: {hint}")
        raise
    except Exception as error:
        # DuckDB, SQLite, Arrow and safetensors each raise a different error for a full disk.
        if re.search("No space left on device|disk is full", str(error)):
            sys.exit("Error: The disk is full. Free some space and run again; stored and live data are intact.")
        if not isinstance(error, OSError) or error.errno is None:
            raise
        sys.exit(f"Error: {error}")
