"""Commands that serve the live release, score files, and report on A/B tests."""

from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, load_settings, print_json, print_table
from coclick.utils.resources import cores

app = typer.Typer()

WORKERS = min(cores(), 4)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Non-loopback addresses need serving.token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Each worker holds the release in memory.")] = WORKERS,
    home: Home = None,
) -> None:
    """Serve lookups, rankings and live events over HTTP."""
    import fastapi  # noqa: F401  reports a missing extra once, not in every worker

    from coclick.serving.http import serve as run_server
    from coclick.settings import Settings

    run_server(Settings.for_serving(home), host, port, workers)


@app.command()
def score(
    requests: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Parquet or CSV file of requests.")],
    scores: Annotated[Path, typer.Argument(help="The .parquet or .csv file to write.")],
    model: Annotated[str | None, typer.Option(help="Default: serving.model, else the best live one.")] = None,
    home: Home = None,
) -> None:
    """Score a file of requests with the live release."""
    from coclick.scoring.batch import score_file
    from coclick.utils.progress import pluralize

    print(f"Wrote {pluralize(score_file(load_settings(home), requests, scores, model), 'score')} to {scores}.")


@app.command()
def ab(as_json: AsJson = False, home: Home = None) -> None:
    """Report each A/B test's lift, from the logs that have been built."""
    from coclick.monitoring.ab_tests import ab_tests
    from coclick.report.tables import ab_caption, ab_table
    from coclick.storage.lake import Lake

    tests = ab_tests(Lake(load_settings(home)))
    if as_json:
        print_json(tests)
        return
    for test in tests:
        print(ab_caption(test))
        print_table(*ab_table(test))
    if not tests:
        print("No A/B responses are logged. Set [serving.ab], rank some requests, and `coclick run` on their logs.")
