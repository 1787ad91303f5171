"""The command that runs one step, for Airflow or another scheduler."""

import signal
import sys
from contextlib import redirect_stdout
from datetime import datetime
from typing import Annotated

import typer

from coclick.cli.terminal import DAY, Home, print_json

app = typer.Typer()


@app.command()
def step(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as ingest, check, publish or train.")],
    day: Annotated[datetime | None, typer.Option(help="Default: yesterday.", **DAY)] = None,
    model: Annotated[str | None, typer.Option(help="For train and validate. Default: all.")] = None,
    reingest: Annotated[bool, typer.Option("--reingest", help="For ingest and check: replace the day.")] = False,
    accept: Annotated[
        str | None, typer.Option(metavar="REASON", help="For ingest and check: continue past the day.")
    ] = None,
    full_retrain: Annotated[bool, typer.Option("--full-retrain", help="For train: start from scratch.")] = False,
    release: Annotated[str | None, typer.Option(metavar="ID", help="For rollback: the release to restore.")] = None,
    home: Home = None,
) -> None:
    """Run one step, and print its outcome as JSON. Exit with 75 if trying again may help, or 1 if it needs a person."""
    from coclick.pipeline.single_step import EXIT_CODES, run_step

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are removed
    options = {"model": model, "reingest": reingest, "accept": accept, "full_retrain": full_retrain, "release": release}
    with redirect_stdout(sys.stderr):
        outcome = run_step(name, home, str(day.date()) if day else None, **options)
    print_json(outcome, indent=None)
    raise typer.Exit(EXIT_CODES[outcome["status"]])
