"""Commands that make a home."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from coclick.errors import CoclickError

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The home to make.")] = Path("demo"),
    scale: Annotated[float, typer.Option(min=0.05, help="Multiplies the shop's items, users and pages.")] = 1,
    days: Annotated[int, typer.Option(min=1, max=365, help="How many days to simulate.")] = 8,
) -> None:
    """Simulate a shop's logs in a new home, and run everything on them."""
    from coclick import Client
    from coclick.home import create_home
    from coclick.pipeline import steps
    from coclick.progress import Stage
    from coclick.settings import SETTINGS_FILE, Settings
    from coclick.simulation import SIMULATED_NOTE, Shop

    note = folder / "logs" / SIMULATED_NOTE
    if not note.exists() and folder.exists() and any(folder.iterdir()):
        raise CoclickError(f"{folder} is not empty. Name a new folder for the demo.")
    if not (folder / SETTINGS_FILE).exists():
        stage = Stage("simulate")
        sizes = {name: round(scale * getattr(Shop, name)) for name in ("items", "users", "pages_a_day")}
        shop = Shop(**sizes, days=days)
        shop.write(note.parent, last_day=(datetime.now(UTC) - timedelta(days=1, hours=1)).date())
        create_home(folder, note.parent)
        stage.done(f"a simulated shop: {days} days of {shop.pages_a_day:,} pages, {shop.items:,} items")
    steps.run(Settings.load(folder))

    found = Client(folder).lookup("u1")
    items = ",".join(dict.fromkeys([*found.history[:2], "i1", "i2"]))
    print(f"""
Release {found.release.id} is live, on simulated logs. Try:

  export COCLICK_HOME={shlex.quote(str(folder.resolve()))}
  coclick status
  coclick lookup --user u1 --items {items}
  coclick rank --user u1 --items {items} --query "new shoes"
  coclick report
  coclick sql "SELECT * FROM neighbors ORDER BY weight DESC LIMIT 5"

For your own logs: coclick init DIR --logs PATH""")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The home to make.")],
    logs: Annotated[Path, typer.Option(help="The folder that holds clicks/ and page_views/.")],
    timezone: Annotated[str, typer.Option(help="Where days begin, such as Europe/Berlin.")] = "UTC",
) -> None:
    """Write a coclick.toml that fits your logs."""
    from coclick.home import create_home
    from coclick.progress import counted
    from coclick.settings import SETTINGS_FILE

    found, problems = create_home(folder, logs, timezone)
    print(f"Wrote {folder / SETTINGS_FILE}.")
    for log, files in found.items():
        print(f"  {log:<11} {counted(files, 'file') if files else 'none (optional)'}")
    if problems:
        raise CoclickError(f"The logs need settings that {SETTINGS_FILE} does not have yet. " + " ".join(problems))
    print(f"Next: coclick run --home {shlex.quote(str(folder))}")
