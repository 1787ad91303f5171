"""Commands that back up and restore a home, and transfer ownership of its stores."""

import os
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import Home, load_settings

app = typer.Typer()


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to create.")], home: Home = None
) -> None:
    """Take a consistent backup of the ledger, lake and releases. Runs and servers can keep running."""
    from coclick.maintenance.backup import backup as back_up
    from coclick.utils.progress import pluralize

    files = back_up(load_settings(home), folder).files
    megabytes = sum(checksum.size for checksum in files.values()) / 1e6
    print(f"Backed up {pluralize(len(files), 'file')}, {megabytes:,.1f} MB, to {folder}.")


@app.command()
def restore(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The backup.")], home: Home = None) -> None:
    """Restore a backup into its home or a new folder, and republish its release."""
    from coclick.maintenance.backup import restore as restore_backup

    if restore_backup(folder, Path(home or os.environ.get("COCLICK_HOME") or ".")):
        print("Restored. Next: coclick run")
    else:
        print("Restored, but the store, database or bucket in its settings is another home's and was not changed.")
        print("Give this home its own, or keep them to replace the original home. Next: coclick adopt")


@app.command()
def adopt(home: Home = None) -> None:
    """Take over the store, database and buckets in the settings. Their previous owner is locked out."""
    from coclick.maintenance.adoption import adopt as adopt_resources

    release = adopt_resources(load_settings(home))
    print(f"This home now owns the storage in its settings{f', and release {release.id} is live' if release else ''}.")
