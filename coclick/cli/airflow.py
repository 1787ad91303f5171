"""The command that starts a local Airflow."""

import typer

app = typer.Typer()
