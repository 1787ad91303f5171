"""Commands that describe the features, and export them with their labels."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import DAY, AsJson, Home, load_settings, print_json, print_table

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
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .parquet file to write.")],
    first: Annotated[datetime | None, typer.Option("--from", help="Default: the first built day.", **DAY)] = None,
    last: Annotated[datetime | None, typer.Option("--to", help="Default: the last built day.", **DAY)] = None,
    home: Home = None,
) -> None:
    """Write the training set: a row for each impression, with every input and label."""
    from coclick.report.training_set import export_training_set
    from coclick.utils.progress import pluralize

    rows = export_training_set(load_settings(home), file, first and first.date(), last and last.date())
    print(f"Wrote {pluralize(rows, 'impression')} to {file}.")
