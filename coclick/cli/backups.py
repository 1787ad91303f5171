"""Commands that copy a home, bring it back, and let it take its place."""

import os
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import Home

app = typer.Typer()


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to make.")], home: Home = None
) -> None:
    """Copy the ledger, the lake and the releases as of one moment. Runs and servers may go on."""
    from coclick.maintenance.backup import backup as back_up
    from coclick.settings import Settings
    from coclick.utils.progress import pluralize

    files = back_up(Settings.load(home), folder).files
    megabytes = sum(each.size for each in files.values()) / 1e6
    print(f"Backed up {pluralize(len(files), 'file')}, {megabytes:,.1f} MB, to {folder}.")


@app.command()
def restore(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The backup.")], home: Home = None) -> None:
    """Bring a backup back, into its home or a new folder, and publish its release again."""
    from coclick.maintenance.backup import restore as bring_back

    if bring_back(folder, Path(home or os.environ.get("COCLICK_HOME") or ".")):
        print("Restored. Next: coclick run")
    else:
        print("Restored, but the store, database or bucket that it names is another home's, and was left alone.")
        print("Name its own or, to take the original's place, keep them. Next: coclick adopt")


@app.command()
def adopt(home: Home = None) -> None:
    """Take over the store, database and buckets that the settings name. The home that had them is shut out."""
    from coclick.maintenance.adoption import adopt as take_over
    from coclick.settings import Settings

    release = take_over(Settings.load(home))
    print(f"This home now owns what its settings name{f', and release {release.id} is live' if release else ''}.")
