"""Commands that describe the features, and export the training set or a model."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import DAY, AsJson, Home, load_settings, print_json, print_table
from coclick.errors import CoclickError

app = typer.Typer()


@app.command()
def features(as_json: AsJson = False, home: Home = None) -> None:
    """List each feature with its coverage, its drift and the live models that read it, and then the outcomes."""
    from coclick.release.manifest import live_release
    from coclick.report import tables
    from coclick.report.feature_summary import summarize
    from coclick.storage.lake import Lake

    settings = load_settings(home)
    summary = summarize(Lake(settings), live_release(settings))
    if as_json:
        print_json(summary)
        return
    for header, rows in (tables.feature_table(summary), tables.outcome_table(summary)):
        print_table([name.lower() for name in header], rows)
        print()
    print(tables.feature_caption(summary))


@app.command()
def export(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="PATH", help="The .parquet file to write. With --model, a new folder; default: NAME."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Export this live model instead.")] = None,
    first: Annotated[datetime | None, typer.Option("--from", help="Default: the first built day.", **DAY)] = None,
    last: Annotated[datetime | None, typer.Option("--to", help="Default: the last built day.", **DAY)] = None,
    home: Home = None,
) -> None:
    """Write the training set, with every input and label; or a model as ONNX, with its tables."""
    if model:
        from coclick.scoring.model_export import export_live_model

        if first or last:
            raise CoclickError("--from and --to choose the days of a training set. Leave them out with --model.")
        release = export_live_model(load_settings(home), model, folder := path or Path(model))
        print(f"Wrote {model} of release {release} to {folder}. inputs.json there describes its inputs.")
        return
    if not path:
        raise CoclickError("Name the .parquet file to write the training set to, or a model with --model.")
    from coclick.report.training_set import export_training_set
    from coclick.utils.progress import pluralize

    rows = export_training_set(load_settings(home), path, first and first.date(), last and last.date())
    print(f"Wrote {pluralize(rows, 'impression')} to {path}.")
