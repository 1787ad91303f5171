"""Commands that list, promote and roll back releases, and delete users."""

from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, load_settings, print_json, print_table
from coclick.errors import CoclickError

app = typer.Typer()

SHOWN_RELEASES = 20


@app.command()
def releases(as_json: AsJson = False, home: Home = None) -> None:
    """List the latest releases, and whether each can be restored."""
    from coclick.monitoring.status import describe_releases

    described = describe_releases(load_settings(home))
    if as_json:
        print_json(described)
        return
    rows = [
        [entry["id"], f"{entry['released_at']:%Y-%m-%d %H:%M}", entry["day"], " ".join(entry["models"]), entry["state"]]
        for entry in described[-SHOWN_RELEASES:]
    ]
    print_table(["release", "released (UTC)", "features of", "models", "state"], rows)


@app.command()
def promote(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A live model or variant, or item_ctr.")
    ] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Let the gate choose the default again.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Use its latest run even if the gate rejected it.")] = False,
    home: Home = None,
) -> None:
    """Make a model the one that answers by default."""
    from coclick.retraining.promotion import promote_by_hand
    from coclick.storage.lake import Lake

    if bool(model) == auto:
        raise CoclickError("Give either a model or --auto.")
    settings = load_settings(home)
    release = promote_by_hand(Lake(settings), model, force)
    print(f"Live: release {release.id}, in which {release.best_model} is the default.")
    if model:
        print("It stays the default until the gate retires it or you run `coclick promote --auto`.")
    for setting, name in settings.serving.answering.items():
        if name != release.best_model:
            print(f"serving.{setting} still sends requests to {name}.")


@app.command()
def rollback(
    to: Annotated[str | None, typer.Option(metavar="RELEASE", help="Default: the latest with older features.")] = None,
    home: Home = None,
) -> None:
    """Restore an earlier release's features, models and vocabularies together."""
    from coclick.pipeline.steps import rollback as roll_back

    release = roll_back(load_settings(home), to)
    models = " and ".join(model.id for model in release.models.values()) or "item_ctr"
    print(f"Live: release {release.id}, which restores {release.restores}: features of {release.day}, {models}.")
    print("The rolled-back data will not be released again. A new or corrected day will be.")


@app.command()
def forget(
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="User ids, as in the logs.")] = None,
    file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="One id per line, or a table with user_id.")
    ] = None,
    home: Home = None,
) -> None:
    """Permanently erase users from everything the home stores. The source log files are not changed."""
    from coclick.maintenance.user_deletion import forget as erase
    from coclick.maintenance.user_lists import users_in
    from coclick.utils.progress import pluralize

    settings = load_settings(home)
    users = [*(users or []), *(users_in(settings, file) if file else [])]
    if not users:
        raise CoclickError("Name the users, or give a --file that has their ids.")
    rows, models = erase(settings, users)
    locations = f"the online store, {pluralize(rows, 'row')} of the lake and {pluralize(models, 'model')}"
    print(f"Erased {pluralize(len(set(users)), 'user')} from {locations}.")
    print("From now on, their log rows are skipped at ingest and their live clicks are dropped.")
