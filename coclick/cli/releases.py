"""Commands that undo what was released or stored."""

from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, print_json, print_table
from coclick.errors import CoclickError

app = typer.Typer()

SHOWN_RELEASES = 20


@app.command()
def releases(as_json: AsJson = False, home: Home = None) -> None:
    """List the latest releases, and say which can be restored."""
    from coclick.monitoring.status import describe_releases
    from coclick.settings import Settings

    described = describe_releases(Settings.load(home))
    if as_json:
        print_json(described)
        return
    rows = [
        [each["id"], f"{each['released_at']:%Y-%m-%d %H:%M}", each["day"], " ".join(each["models"]), each["state"]]
        for each in described[-SHOWN_RELEASES:]
    ]
    print_table(["release", "released (UTC)", "features of", "models", "state"], rows)


@app.command()
def rollback(
    to: Annotated[str | None, typer.Option(metavar="RELEASE", help="Default: the last of older features.")] = None,
    home: Home = None,
) -> None:
    """Restore an earlier release's features, models and vocabularies together."""
    from coclick.pipeline.steps import rollback as roll_back
    from coclick.settings import Settings

    release = roll_back(Settings.load(home), to)
    models = " and ".join(model.id for model in release.models.values()) or "item_ctr"
    print(f"Live: release {release.id}, which restores {release.restores}: features of {release.day}, {models}.")
    print("What was rolled back is not released again. A new day, or a corrected one, will be.")


@app.command()
def forget(
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="Ids, as the logs spell them.")] = None,
    file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An id on each line, or a table with user_id.")
    ] = None,
    home: Home = None,
) -> None:
    """Erase users from all that the home stores, for good. The logs' own files are not touched."""
    from coclick.maintenance.user_deletion import forget as erase
    from coclick.maintenance.user_lists import users_in
    from coclick.settings import Settings
    from coclick.utils.progress import pluralize

    settings = Settings.load(home)
    users = [*(users or []), *(users_in(settings, file) if file else [])]
    if not users:
        raise CoclickError("Name the users, or give a --file that has their ids.")
    rows, models = erase(settings, users)
    places = f"the online store, {pluralize(rows, 'row')} of the lake and {pluralize(models, 'model')}"
    print(f"Erased {pluralize(len(set(users)), 'user')} from {places}.")
    print("Their rows in any log that is read from now on are left out, and their live clicks are dropped.")
