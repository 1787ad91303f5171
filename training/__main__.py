"""`python -m coclick.training SAMPLES MODEL`: a training host's entry point, alone or under torchrun."""

from pathlib import Path

import typer

from coclick.training.data.samples import SampleFolder
from coclick.training.distributed import process_group
from coclick.training.model import choose_device
from coclick.training.trainer import train
from coclick.utils.entry_point import run_app

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(samples: Path, model: Path) -> None:
    """Train on the folder SAMPLES, and save the model in the folder MODEL."""
    folder = SampleFolder.open(samples)
    with process_group(choose_device(folder.manifest.training.device)) as group:
        train(folder, model, group)


run_app(app)
