"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import os
from typing import Annotated

import typer

from coclick.cli import airflow, backups, experiments, features, onboarding, pipeline, queries, releases, serving, step
from coclick.cli.terminal import Home
from coclick.utils.entry_point import run_app

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (onboarding, pipeline, step, releases, backups, airflow, queries, features, serving, experiments):
    app.add_typer(commands.app)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(version("coclick"))
        raise typer.Exit


@app.callback()
def coclick(
    home: Home = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A feature store and daily retraining for click-through-rate models."""
    if home:
        os.environ["COCLICK_HOME"] = str(home)


def main() -> None:
    run_app(app)
