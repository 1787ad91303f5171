"""`python -m coclick.training SAMPLES MODEL`: a training host's entry point, alone or under torchrun."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from coclick.training.data.samples import SampleFolder
from coclick.training.data.stored_samples import fetch_samples
from coclick.training.distributed import process_group
from coclick.training.model import choose_device
from coclick.training.stored_training import train_stored
from coclick.utils.entry_point import run_app
from coclick.utils.mirror import Mirror

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(samples: str, model: str) -> None:
    """Train on the folder SAMPLES, and save the model in the folder MODEL. Either may be a URL."""
    with TemporaryDirectory(prefix="coclick-") as cache:
        if "://" in samples:
            fetch_samples(samples, Path(cache, "samples"))
        folder = SampleFolder.open(Path(cache, "samples") if "://" in samples else Path(samples))
        destination = Mirror(Path(cache, "model"), model) if "://" in model else Mirror(Path(model), None)
        with process_group(choose_device(folder.manifest.training.device)) as group:
            train_stored(folder, destination, group)


run_app(app)
