"""What all commands share: the --home option, JSON on standard output, and one message for a failure."""

import atexit
import gc
import json
import logging
import re
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from coclick.errors import CoclickError

Home = Annotated[
    Path | None, typer.Option(help="The folder with coclick.toml. Default: COCLICK_HOME, else the current folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

EXTRAS = {
    "airflow": ("airflow", "psutil"),
    "pipeline": (
        "alembic",
        "duckdb",
        "feast",
        "filelock",
        "great_expectations",
        "jinja2",
        "matplotlib",
        "sqlalchemy",
        "yaml",
    ),
    "s3": ("s3fs",),
    "serve": ("fastapi", "prometheus_client", "uvicorn"),
    "training": ("safetensors", "torch"),
}


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() else float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from coclick.progress import console

        console.print(record.getMessage(), markup=False, highlight=False, emoji=False, soft_wrap=True)


def run_app(app: typer.Typer) -> None:
    # Imports make millions of objects and no garbage. Searching them for cycles, then and at exit, takes a quarter
    # of their time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("coclick")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Lines()], False
    try:
        app()
    except CoclickError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        for extra, modules in EXTRAS.items():
            if error.name in modules:
                sys.exit(f'Error: This needs {error.name}. Install the {extra} extra: pip install ".[{extra}]"')
        raise
    except Exception as error:
        # DuckDB, SQLite, Arrow and safetensors each have an error of their own for it.
        if re.search("No space left on device|disk is full", str(error)):
            sys.exit("Error: The disk is full. Free some space and run again; what was stored and is live is whole.")
        if not isinstance(error, OSError) or error.errno is None:
            raise
        sys.exit(f"Error: {error}")


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        is_number = any(isinstance(row[place], int | float | Decimal) for row in rows)
        table.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        # Text() keeps a value from being read as markup, and no escape in it may reach the terminal.
        table.add_row(*(Text("" if cell is None else str(cell).replace("\x1b", "\\e")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
