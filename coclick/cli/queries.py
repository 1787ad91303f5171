"""Commands that read the lake and the live release."""

import csv
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from coclick.cli.terminal import AsJson, Home, load_settings, print_json, print_table
from coclick.errors import CoclickError

app = typer.Typer()

User = Annotated[str, typer.Option(help="The user's id.")]
Items = Annotated[str, typer.Option(help="Comma-separated item ids.")]
Query = Annotated[str | None, typer.Option(help="What the user searched for.")]
Request = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A request field. Repeatable.")]
Model = Annotated[str | None, typer.Option(help="Default: serving.model, else the best live one.")]
Count = Annotated[int, typer.Option(help="At most this many items.")]
ItemFields = Annotated[
    list[str] | None, typer.Option(metavar="NAME=V1,V2", help="An item field, with a value for each item. Repeatable.")
]

SHOWN_ROWS = 1000


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT.")],
    as_json: AsJson = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every row to a .parquet or .csv.")] = None,
    home: Home = None,
) -> None:
    """Query the lake: clicks, page_views, candidates, quarantine, neighbors, samples and more."""
    from coclick.tables.query import query_lake, write_query

    if output and as_json:
        raise CoclickError("Give either --json or --output.")
    if output:
        write_query(load_settings(home), query, output)
        print(f"Wrote {output}.")
        return
    result = query_lake(load_settings(home), query, None if as_json else SHOWN_ROWS + 1)
    if as_json:
        print_json(result.to_pylist(maps_as_pydicts="lossy"), indent=None)
        return
    columns = [column.to_pylist(maps_as_pydicts="lossy") for column in result.slice(0, SHOWN_ROWS).columns]
    print_table(result.column_names, [list(row) for row in zip(*columns, strict=True)])
    if len(result) > SHOWN_ROWS:
        print(f"These are the first {SHOWN_ROWS:,} rows; --json prints all.")


@app.command()
def lookup(user: User, items: Items = "", query: Query = None, request: Request = None, home: Home = None) -> None:
    """Print a request's online features as JSON."""
    from coclick import Client

    fields = _by_name("--request", request)
    print_json(asdict(Client(home).lookup(user, _split(items), query=query, request=fields)))


@app.command()
def rank(
    user: User,
    items: Items,
    query: Query = None,
    request: Request = None,
    item_field: ItemFields = None,
    candidates: Annotated[str | None, typer.Option(help="The request's candidates. Default: the items.")] = None,
    model: Model = None,
    explain: Annotated[bool, typer.Option("--explain", help="List the items that influenced each score most.")] = False,
    home: Home = None,
) -> None:
    """Print each item's click probability as JSON."""
    from coclick import Client

    candidate_ids = None if candidates is None else _split(candidates)
    fields = _by_name("--request", request)
    # Read as CSV, so that a quoted value can hold commas.
    item_fields = {
        name: [value or None for value in next(csv.reader([" ".join(values.splitlines())])) or [""]]
        for name, values in _by_name("--item-field", item_field).items()
    }
    ranking = Client(home).rank(
        user, _split(items), query, candidate_ids, model, explain=explain, request=fields, item_fields=item_fields
    )
    print_json(asdict(ranking))


@app.command()
def similar(item: Annotated[str, typer.Option(help="The item's id.")], count: Count = 20, home: Home = None) -> None:
    """Print the items most often clicked with an item, and their weights, as JSON."""
    from coclick import Client

    print_json(asdict(Client(home).similar(item, count)))


@app.command()
def recommend(
    user: User,
    count: Count = 20,
    exclude: Annotated[str, typer.Option(help="Comma-separated ids of items to leave out.")] = "",
    exclude_clicked: Annotated[bool, typer.Option("--exclude-clicked", help="Leave out the user's clicks.")] = False,
    query: Query = None,
    request: Request = None,
    model: Model = None,
    home: Home = None,
) -> None:
    """Print items for a user, best first, as JSON."""
    from coclick import Client

    fields = _by_name("--request", request)
    ranking = Client(home).recommend(user, count, _split(exclude), exclude_clicked, query, model, request=fields)
    print_json(asdict(ranking))


def _by_name(option: str, assignments: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise CoclickError(f"{option} takes NAME=VALUE, and not {assignment!r}.")
        if name in values:
            raise CoclickError(f"{option} names {name} twice. Give each field once.")
        values[name] = value
    return values


def _split(ids: str) -> list[str]:
    return [item.strip() for item in ids.split(",") if item.strip()]
