"""Commands that run the pipeline and show its status."""

from datetime import date, datetime
from itertools import groupby
from typing import Annotated, Any, Literal

import typer

from coclick.cli.terminal import DAY, AsJson, Home, load_settings, print_json, print_table
from coclick.errors import CoclickError
from coclick.utils.times import days_between

app = typer.Typer()

SHOWN_DAYS = 14
NONE_LIVE = "No release is live."


@app.command()
def run(
    day: Annotated[datetime | None, typer.Option(help="One day.", **DAY)] = None,
    first: Annotated[datetime | None, typer.Option("--from", help="The first day of a range.", **DAY)] = None,
    last: Annotated[datetime | None, typer.Option("--to", help="The last day of a range.", **DAY)] = None,
    until: Annotated[Literal["ingest", "features", "publish"] | None, typer.Option(help="Stop after this.")] = None,
    reingest: Annotated[bool, typer.Option("--reingest", help="Replace the stored days from the log files.")] = False,
    discard_missing: Annotated[
        bool, typer.Option("--discard-missing", help="With --reingest: delete stored rows whose files are gone.")
    ] = False,
    full_retrain: Annotated[bool, typer.Option("--full-retrain", help="Train from scratch.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be done and why, without doing it.")
    ] = False,
    home: Home = None,
) -> None:
    """Run every step whose output is missing or stale, by default for every finished day in the logs."""
    from coclick.ingest.run import Reingest
    from coclick.pipeline.plan import Plan
    from coclick.release.manifest import live_release

    if (day and (first or last)) or bool(first) != bool(last):
        raise CoclickError("Give either --day, or both --from and --to.")
    days = _days(day or first, day or last)
    if reingest and not days:
        raise CoclickError("--reingest replaces days, so name them with --day, or --from and --to.")
    if discard_missing and not reingest:
        raise CoclickError("--discard-missing requires --reingest.")
    reingest_mode: Reingest = "discard missing" if discard_missing else reingest
    settings = load_settings(home)
    plan = Plan(settings, days, until, reingest_mode, full_retrain)
    if dry_run:
        if actions := plan.preview():
            print_table(["step", "would do", "because"], [list(action) for action in actions])
        print("Nothing was changed." if actions else "There is nothing to do.")
        return
    plan.run()
    live = live_release(settings)
    print(_release_line(live.model_dump(mode="json"), live.choose_model(settings.serving.model)) if live else NONE_LIVE)


@app.command()
def accept(
    reason: Annotated[str, typer.Option(help="Why it is acceptable. Recorded in the ledger.")],
    day: Annotated[datetime | None, typer.Argument(help="The failed, missing or held day.", **DAY)] = None,
    last: Annotated[datetime | None, typer.Option("--to", help="The last day of a range.", **DAY)] = None,
    field: Annotated[str | None, typer.Option(metavar="NAME", help="A field that holds training.")] = None,
    home: Home = None,
) -> None:
    """Let the next run continue past a missing or failed day, or train on a field that seems to leak the label."""
    if bool(day) == bool(field) or (field and last):
        raise CoclickError("Give either a day or --field.")
    if field:
        from coclick.retraining.field_leaks import accept_field

        accept_field(load_settings(home), field, reason)
    else:
        from coclick.checks.calendar import accept as accept_days

        accept_days(load_settings(home), _days(day, last or day), reason)
    print("Accepted. Next: coclick run")


@app.command()
def status(
    as_json: AsJson = False,
    check: Annotated[
        bool, typer.Option("--check", help="Load the release and test ranking. Exit with 1 on any problem.")
    ] = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Check, and print Prometheus metrics.")] = False,
    home: Home = None,
) -> None:
    """Show each day's state, what blocks it, and the live release."""
    from coclick.monitoring.status import status as read_status

    settings = load_settings(home)
    if not (check or prometheus):
        state = read_status(settings)
        return print_json(state) if as_json else _print_status(state)

    from coclick.monitoring import health
    from coclick.storage.ledger import require_ledger

    try:
        require_ledger(settings)
        state = read_status(settings)
        state["problems"] = health.problems(settings, state)
    except CoclickError as error:
        if not prometheus:
            raise
        state = {"problems": [str(error)], "blocked": str(error), "ages": {}, "answering": None}
    if prometheus:
        print(health.prometheus(state, state["problems"]))
    else:
        print_json(state) if as_json else _print_status(state)
    if check and state["problems"]:
        raise CoclickError("\n".join(state["problems"]))
    return None


def _print_status(state: dict[str, Any]) -> None:
    from coclick.monitoring.quality import describe_quality
    from coclick.monitoring.summary import describe_parity

    columns = ["day", "state", "clicks", "page_views", *state["outcome_logs"], "quarantined", "orphan_clicks", "bots"]
    recent = state["days"][-SHOWN_DAYS:]
    days = [day for day in state["days"] if day in recent or day["state"] != "built"]
    rows: list[list[Any]] = []
    for day_state, group in groupby(days, key=lambda day: day["state"]):
        span = [[day[column] for column in columns] for day in group]
        is_gap = len(span) > 2 and day_state in ("missing", "unfinished") and not any(any(row[2:]) for row in span)
        rows += [[f"{span[0][0]} to {span[-1][0]}", *span[0][1:]]] if is_gap else span
    print_table(columns, rows)
    if len(days) < len(state["days"]):
        print(f"{len(state['days']) - len(days)} earlier days are built; --json lists them.")
    print()
    for day in days:
        if day["accepted_because"]:
            print(f"{day['day']} was accepted: {day['accepted_because']}")
    for note in state["notes"]:
        print(note)
    for training_run in state["training"]:
        print(f"{training_run['model']} of {training_run['day']}: {training_run['state']}{_scores(training_run)}")
        for name, outcome in training_run["outcomes"].items():
            print(f"  {name}: {_outcome_line(outcome)}")
        if training_run["fresh_because"] and training_run["state"] != "skipped":
            print(f"  trained from scratch: {training_run['fresh_because']}")
        for reason in training_run["reasons"]:
            print(f"  {reason}")
    if quality := state["quality"]:
        print(f"Quality: {describe_quality(quality)}.", *quality["falls"])
    for verdict in state["parity"][-1:]:
        print(f"Parity: {describe_parity(verdict)}.")
    for delay in state["release_delays"][-1:]:
        print(f"{delay['day']} went live {_duration(delay['minutes_after_midnight'])} after its end.")
    if state["release"]:
        print(_release_line(state["release"], state["answering"]))
    else:
        print("The live release is unknown." if state["outage"] or not state["stale"] else NONE_LIVE)
    if state["damaged"]:
        print(f"Damaged: {state['damaged']}")
    if state["blocked"]:
        print(f"Blocked: {state['blocked']}")
    elif state["stale"] and state["release"]:
        print(f"Stale: {state['stale']}")
    elif pending := [day for day in days if day["state"] in ("unchecked", "checked", "stale")]:
        print(f"Days from {pending[0]['day']} are pending. Next: coclick run")


def _duration(minutes: float) -> str:
    return f"{minutes:,.0f} minutes" if minutes < 120 else f"{minutes / 60:,.0f} hours"


def _days(first: datetime | None, last: datetime | None) -> list[date]:
    if not first or not last:
        return []
    if first > last:
        raise CoclickError(f"The range ends on {last.date()}, before it begins on {first.date()}.")
    return days_between(first.date(), last.date())


def _release_line(release: dict[str, Any], answering: str) -> str:
    others = " and ".join(name for name in release["models"] if name != answering)
    models = f"{answering} answers" + (f", and {others} on request" if others else "")
    return f"Live: release {release['id']}, features of {release['day']}; {models}."


def _outcome_line(outcome: dict[str, Any]) -> str:
    scores = [
        f"{label} {outcome[name]:.3f}"
        for name, label in {"auc": "AUC", "log_loss": "log loss", "calibration": "calibration"}.items()
        if outcome[name] is not None
    ]
    return (
        f"{outcome['positives']:,} of {outcome['rows']:,} held-out impressions; {outcome['note'] or ', '.join(scores)}"
    )


def _scores(run: dict[str, Any]) -> str:
    labels = {"page_auc": "AUC per page", "auc": "AUC", "log_loss": "log loss"}
    pairs = [(label, run[name], run[f"baseline_{name}"]) for name, label in labels.items() if run[name]]
    scores = ", ".join(f"{label} {score:.3f} ({baseline:.3f})" for label, score, baseline in pairs)
    return f"; {scores}, with item CTR's in brackets" if scores else ""
