"""Commands that create a home."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from textwrap import indent
from typing import Annotated, Literal

import typer

from coclick.cli.terminal import print_table
from coclick.errors import CoclickError

app = typer.Typer()

NewHome = Annotated[Path, typer.Argument(metavar="DIR", help="The home to create.")]
Timezone = Annotated[str, typer.Option(help="The time zone that defines days, such as Europe/Berlin.")]
SHOWN_COLUMNS = 8
DEMO_COUNTER = '\n[features.counters.user_by_brand]\nby = ["user_id", "item.brand"]\ndays = [1, 7]\n\n'


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The home to create.")] = Path("demo"),
    scale: Annotated[float, typer.Option(min=0.05, help="Multiplies the shop's items, users and pages.")] = 1,
    days: Annotated[int, typer.Option(min=1, max=365, help="How many days to simulate.")] = 8,
) -> None:
    """Simulate a shop's logs in a new home, and run everything on them."""
    from coclick import Client
    from coclick.onboarding.create_home import create_home
    from coclick.onboarding.simulation import FIELDS_AND_OUTCOME, SIMULATED_NOTE, Shop
    from coclick.pipeline.plan import Plan
    from coclick.settings import SETTINGS_FILE, Settings
    from coclick.utils.progress import StageTimer

    note = folder / "logs" / SIMULATED_NOTE
    if not note.exists() and folder.exists() and any(folder.iterdir()):
        raise CoclickError(f"{folder} is not empty. Name a new folder for the demo.")
    if not (folder / SETTINGS_FILE).exists():
        stage = StageTimer("simulate")
        sizes = {name: round(scale * getattr(Shop, name)) for name in ("items", "users", "pages_per_day")}
        shop = Shop(**sizes, days=days, extras=True)
        shop.write(note.parent, last_day=(datetime.now(UTC) - timedelta(days=1, hours=1)).date())
        create_home(folder, note.parent, declarations=FIELDS_AND_OUTCOME + DEMO_COUNTER)
        stage.done(f"a simulated shop: {days} days of {shop.pages_per_day:,} pages, {shop.items:,} items")
    Plan(Settings.load(folder)).run()

    features = Client(folder).lookup("u1")
    items = ",".join(dict.fromkeys([*features.history[:2], "i1", "i2"]))
    print(f"""
Release {features.release.id} is live, on simulated logs. Try:

  export COCLICK_HOME={shlex.quote(str(folder.resolve()))}
  coclick status
  coclick lookup --user u1 --items {items}
  coclick rank --user u1 --items {items} --query "new shoes" --request device=ios
  coclick recommend --user u1 --count 5
  coclick features
  coclick report
  coclick sql "SELECT * FROM neighbors ORDER BY weight DESC LIMIT 5"

For your own logs: coclick init DIR --logs PATH""")


@app.command()
def init(
    folder: NewHome,
    logs: Annotated[
        str, typer.Option(metavar="PATH", help="Your logs: a folder, one file, or the URL of a bucket or a database.")
    ],
    timezone: Timezone = "UTC",
    encoding: Annotated[str | None, typer.Option(help="The logs' encoding if not UTF-8, such as cp1252.")] = None,
    time_format: Annotated[str | None, typer.Option(help='A time format, such as "%d/%m/%Y %H:%M".')] = None,
) -> None:
    """Inspect your logs and write a matching coclick.toml."""
    from coclick.onboarding.create_home import create_home
    from coclick.onboarding.settings_file import as_comments, assignments
    from coclick.settings import SETTINGS_FILE
    from coclick.utils.progress import pluralize

    findings = create_home(folder, logs, timezone, encoding=encoding, time_format=time_format)
    for log, files in findings.files.items():
        proposed = {key: value for key, value in findings.logs[log].items() if value}
        print(f"{log}: {pluralize(files, 'file')}")
        print(indent(assignments(proposed), "  "), end="")
        if rows := findings.rows.get(log):
            header = list({name: None for row in rows for name in row})[:SHOWN_COLUMNS]
            print_table(header, [[row.get(name) for name in header] for row in rows])
        print()
    print(as_comments(findings.unused), end="")
    if (sample := findings.sample) and sample.impressions:
        print(
            f"Tried on {pluralize(sample.pages, 'page')} with {pluralize(sample.impressions, 'impression')} and "
            f"{pluralize(sample.clicks, 'click')}: the CTR is {sample.clicked / sample.impressions:.1%}, "
            f"and {sample.found / max(sample.clicks, 1):.1%} of the clicks find their page."
        )
    print(*findings.notes, f"Wrote {folder / SETTINGS_FILE}.", sep="\n")
    if findings.problems:
        raise CoclickError(
            f"The logs need settings that {SETTINGS_FILE} does not have yet. " + " ".join(findings.problems)
        )
    print(f"Next: coclick run --home {shlex.quote(str(folder))}")


@app.command("import")
def import_(
    form: Annotated[
        Literal["ubi", "metarank", "avito"], typer.Argument(metavar="FORMAT", help="ubi, metarank or avito.")
    ],
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A file, or a folder of them.")],
    folder: NewHome,
    timezone: Timezone = "UTC",
    click: Annotated[
        list[str] | None, typer.Option(help="ubi, metarank: an action to count as a click. Repeatable.")
    ] = None,
    users: Annotated[float, typer.Option(min=0, max=1, help="avito: the share of users to keep.")] = 1,
) -> None:
    """Create a ready-to-run home from OpenSearch UBI, Metarank or Avito files."""
    from coclick.onboarding.importers import import_home
    from coclick.onboarding.importers.conversion import Options
    from coclick.utils.progress import pluralize

    if click if form == "avito" else users != 1:
        raise CoclickError(f"{'--click' if form == 'avito' else '--users'} does not apply to {form}. Remove it.")
    clicks = tuple(action.lower() for action in click or Options.clicks)
    imported = import_home(form, source, folder, timezone, Options(clicks, users))
    print_table(["kind", "became", "records"], [list(entry) for entry in imported.tally])
    print(f"\n{pluralize(sum(entry.records for entry in imported.tally), 'record')} in all.")
    print("Log rows written: " + ", ".join(f"{rows:,} {name}" for name, rows in imported.rows.items()) + ".")
    if imported.gaps:
        print(f"Accepted as gaps: {pluralize(len(imported.gaps), 'day')} with no clicks or no page views.")
    print(f"Next: coclick run --home {shlex.quote(str(folder))}")
