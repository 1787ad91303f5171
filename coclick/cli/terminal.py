"""Shared by all commands: the --home and --json options, and JSON and table output."""

import json
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from coclick.settings import Settings

Home = Annotated[
    Path | None, typer.Option(help="The folder with coclick.toml. Default: COCLICK_HOME, else the current folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DAY: dict[str, Any] = {"formats": ["%Y-%m-%d"], "metavar": "YYYY-MM-DD"}


def load_settings(home: Path | None) -> Settings:
    from coclick.settings import Settings

    return Settings.load(home)


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=_json_default))


def _json_default(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() else float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_number = any(isinstance(row[index], int | float | Decimal) for row in rows)
        table.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        # Cells are untrusted: Text() disables Rich markup, and terminal escape codes are neutralised.
        table.add_row(*(Text("" if cell is None else str(cell).replace("\x1b", "\\e")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
