"""Commands that serve the live release."""

import typer

app = typer.Typer()
