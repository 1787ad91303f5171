"""Commands that measure models: live quality, importance, experiments, tuning and the report."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import DAY, AsJson, Home, load_settings, print_json, print_table

app = typer.Typer()


@app.command()
def evaluate(
    day: Annotated[datetime | None, typer.Option(help="Default: the last built day.", **DAY)] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Score a day with the models that served it, beside item CTR."""
    from coclick.report import quality_tables
    from coclick.retraining.experiments import require_samples
    from coclick.retraining.live_quality import evaluate_day

    lake, days = require_samples(load_settings(home))
    quality = evaluate_day(lake, days, day.date() if day else days[-1])
    if as_json:
        print_json(quality)
        return
    for caption, table in quality_tables.sections(quality):
        print(caption)
        if table:
            print_table(*table)
        print()
    print(*quality["falls"], quality_tables.METHOD, sep="\n")


@app.command()
def importance(
    model: Annotated[str | None, typer.Option(help="A live model. Default: the one that answers.")] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Show how much a live model loses when each of its inputs is shuffled."""
    from coclick.release.manifest import live_release
    from coclick.report.quality_tables import importance_caption, importance_table
    from coclick.retraining.experiments import require_samples
    from coclick.retraining.importance import live_importance

    lake, days = require_samples(load_settings(home))
    measured = live_importance(lake, days, live_release(lake.settings), model)
    if as_json:
        print_json(measured)
        return
    print_table(*importance_table(measured))
    print(importance_caption(measured))


@app.command()
def tune(
    model: Annotated[str, typer.Option(help="The model or variant to start from.")] = "gin",
    minutes: Annotated[float, typer.Option(min=0, help="The time budget.")] = 10,
    trials: Annotated[int | None, typer.Option(min=1, help="Stop sooner, after this many trials.")] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Search for better settings of a model, and print them as a variant."""
    from coclick.report.tables import experiment_caption, study_table
    from coclick.retraining.tuning import tune as search

    results = search(load_settings(home), model, minutes, trials)
    if as_json:
        print_json(results)
        return
    print(experiment_caption(results))
    print_table(*study_table(results, f"tuning {model}"))
    if results["is_better"]:
        print("\nThe best trial has a lower log loss. Add this to coclick.toml, and name it in serving.shadow:")
    else:
        print("\nNo trial is clearly better than the current settings, so keep them. The best trial was:")
    print(f"\n{results['toml']}")


@app.command()
def experiment(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY]...", help="models, neighbors, depth, additions, ablations, k1 or k2."),
    ] = None,
    models: Annotated[str, typer.Option(help="Compare only these models or variants, such as din,gin,dcin.")] = "",
    seeds: Annotated[int, typer.Option(min=1, help="How many times to train each variant.")] = 3,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Run the papers' studies and Coclick's own on your logs; by default all of them."""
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
