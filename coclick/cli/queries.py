"""Commands that read the lake and the live release."""

from dataclasses import asdict
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, load_settings, print_json, print_table

app = typer.Typer()

User = Annotated[str, typer.Option(help="The user's id.")]
Items = Annotated[str, typer.Option(help="Comma-separated item ids.")]

SHOWN_ROWS = 1000


@app.command()
def sql(query: Annotated[str, typer.Argument(help="One SELECT.")], as_json: AsJson = False, home: Home = None) -> None:
    """Query the lake: clicks, page_views, candidates, quarantine, neighbors, samples and more."""
    from coclick.tables.query import query_lake

    result = query_lake(load_settings(home), query, None if as_json else SHOWN_ROWS + 1)
    if as_json:
        print_json(result.to_pylist(maps_as_pydicts="lossy"), indent=None)
        return
    columns = [column.to_pylist(maps_as_pydicts="lossy") for column in result.slice(0, SHOWN_ROWS).columns]
    print_table(result.column_names, [list(row) for row in zip(*columns, strict=True)])
    if len(result) > SHOWN_ROWS:
        print(f"These are the first {SHOWN_ROWS:,} rows; --json prints all.")


@app.command()
def lookup(user: User, items: Items = "", home: Home = None) -> None:
    """Print a request's online features as JSON."""
    from coclick import Client

    print_json(asdict(Client(home).lookup(user, _split(items))))


@app.command()
def rank(
    user: User,
    items: Items,
    query: Annotated[str | None, typer.Option(help="What the user searched for.")] = None,
    candidates: Annotated[str | None, typer.Option(help="The request's candidates. Default: the items.")] = None,
    model: Annotated[str | None, typer.Option(help="Default: serving.model, else the best live one.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="List the items that influenced each score most.")] = False,
    home: Home = None,
) -> None:
    """Print each item's click probability as JSON."""
    from coclick import Client

    candidate_ids = None if candidates is None else _split(candidates)
    print_json(asdict(Client(home).rank(user, _split(items), query, candidate_ids, model, explain=explain)))


def _split(ids: str) -> list[str]:
    return [item.strip() for item in ids.split(",") if item.strip()]
