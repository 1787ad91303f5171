"""`python -m coclick.training SAMPLES MODEL`: the whole job of a training host."""

from pathlib import Path

import typer

from coclick.cli.terminal import run_app
from coclick.training.fitting import train
from coclick.training.samples import SampleFolder

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(samples: Path, model: Path) -> None:
    """Train on the folder SAMPLES, and save the model in the folder MODEL."""
    train(SampleFolder.open(samples), model)


run_app(app)
