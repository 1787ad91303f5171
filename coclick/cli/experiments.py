"""Commands for experiments, sample exports and the report."""

from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, load_settings, print_json, print_table

app = typer.Typer()


@app.command()
def experiment(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY]...", help="models, neighbors, depth, ablations, k1 or k2. Default: all."),
    ] = None,
    models: Annotated[str, typer.Option(help="Compare only these models, such as din,gin,dcin.")] = "",
    seeds: Annotated[int, typer.Option(min=1, help="How many times to train each variant.")] = 3,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Rerun the papers' studies on your logs."""
    from coclick.report.tables import experiment_caption, study_table
    from coclick.retraining.experiments import run_experiment

    results = run_experiment(load_settings(home), studies or [], models.replace(",", " ").split(), seeds)
    if as_json:
        print_json(results)
        return
    print(experiment_caption(results))
    for name in results["studies"]:
        print()
        print_table(*study_table(results, name))


@app.command()
def samples(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to create.")],
    model: Annotated[str, typer.Option(help="The model to export samples for.")] = "gin",
    home: Home = None,
) -> None:
    """Export a folder of samples that `python -m coclick.training` can train on, on any host."""
    from coclick.retraining.experiments import save_samples

    save_samples(load_settings(home), folder, model)
    print(folder)


@app.command()
def report(
    output: Annotated[Path | None, typer.Option(help="The file to write. Default: report.html in the home.")] = None,
    item: Annotated[str | None, typer.Option(help="Draw this item's neighbours. Default: the most clicked.")] = None,
    request: Annotated[str | None, typer.Option(help="Show CIU scores for this request id from the last day.")] = None,
    home: Home = None,
) -> None:
    """Write a single-page HTML report on the data, the graph and the models."""
    from coclick.report.page import render

    settings = load_settings(home)
    path = output or settings.home / "report.html"
    path.write_text(render(settings, item, request), encoding="utf-8")
    print(path)
