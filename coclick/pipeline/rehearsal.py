"""A dry run. The logs are really read and judged, but in a throwaway copy of the home; the rest is foreseen."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import groupby
from typing import NamedTuple

from coclick.checks.features import standing_check
from coclick.ingest import Reingest
from coclick.online import open_store
from coclick.online.layout import Release
from coclick.pipeline import steps
from coclick.pipeline.building import Builder, Plan
from coclick.pipeline.days import calendar, check_days, clear_days, why_held
from coclick.pipeline.retraining import is_worth_training, plan_run
from coclick.progress import log
from coclick.release.manager import is_due
from coclick.settings import Settings
from coclick.storage.database import copy_sqlite
from coclick.storage.lake import Lake
from coclick.storage.ledger import Ledger, require_unused
from coclick.storage.ownership import Deed
from coclick.storage.records import Partition
from coclick.storage.scratch import scratch_folder


class Action(NamedTuple):
    step: str
    what: str
    why: str


def rehearse(
    settings: Settings, days: list[date], until: steps.Until | None, reingest: Reingest, full_retrain: bool
) -> list[Action]:
    last, live = max(days, default=None), open_store(settings).live_release()
    with _stand_in(settings) as before, _quiet():
        steps.ingest(before.settings, days, reingest)
        lake = Lake(before.settings)
        actions = list(_stored(before, lake, days if reingest else []))
        through = last if until == "ingest" else steps.built_through(lake, last)
        if unchecked := [
            day.day for day in calendar(lake) if day.state == "unchecked" and day.day <= (through or date.max)
        ]:
            actions.append(Action("check", f"the logs of {_spans(unchecked)}", "not judged as they now are"))
        judged = check_days(lake, through)
        clear = clear_days(judged)
        if until != "ingest":
            actions += _built(lake, clear)
        if until in ("publish", None) and clear:
            actions += _released(lake, clear[-1], live)
        if until is None and not any(action.step == "stop" for action in actions):
            actions += _trained(lake, clear, live, full_retrain)
    stops = [
        Action("stop", f"at {day.day}", day.problem) for day in judged if day.problem and day.day <= (last or date.max)
    ]
    return actions + stops[:1]


def _stored(before: Lake, after: Lake, replaced: list[date]) -> Iterator[Action]:
    for table, partitions in after.partitions.items():
        reasons = defaultdict(list)
        for day, partition in partitions.items():
            if not (stored := before.partitions[table].get(day)):
                reasons["new rows"].append(partition)
            elif stored.version != partition.version:
                reasons["--reingest" if day in replaced else "late rows"].append(partition)
        for reason, changed in reasons.items():
            days = [partition.day for partition in changed]
            rows = sum(each.rows for each in changed) - sum(each.rows for each in before.select(table, days))
            yield Action("ingest", f"{table} of {_spans(days)}", f"{reason} ({rows:+,})")


def _built(lake: Lake, days: list[date]) -> Iterator[Action]:
    reasons = [(plan.table.name, _why(plan, current), plan.day) for plan, current in Builder(lake, days).preview()]
    for (table, why), alike in groupby(reasons, key=lambda reason: reason[:2]):
        yield Action("build", f"{table} of {_spans(day for _, _, day in alike)}", why)


def _why(plan: Plan, current: Partition | None) -> str:
    if not current:
        return "not built yet"
    if current.inputs == plan.inputs:
        return "its files are missing or damaged"
    before = current.recipe
    if changed := [
        "its query changed" if name == "query" else f"{name} was {before[name]} and is {value}"
        for name, value in plan.recipe.items()
        if before.get(name, value) != value
    ]:
        return "; ".join(changed)
    newer = {name: [each for each in read if each.built_at > current.built_at] for name, read in plan.reads.items()}
    # A stand-in has no files, and its table may yet come out the same.
    if stored := [name for name, partitions in newer.items() if any(each.files for each in partitions)]:
        return f"{' and '.join(stored)} changed"
    if rebuilt := [name for name, partitions in newer.items() if partitions]:
        return f"{' and '.join(rebuilt)} may change"
    return "its query, its settings or the days that it reads changed"


def _released(lake: Lake, day: date, live: Release | None) -> Iterator[Action]:
    if not live or is_due(lake, live, day):
        if (verdict := standing_check(lake, day)) and verdict.holds:
            yield Action("stop", f"at {day}", why_held(verdict))
        else:
            why = "they are rebuilt" if live and live.day == day else f"{live.day if live else 'nothing'} is live"
            yield Action("publish", f"the features of {day}, if they pass their checks", why)


def _trained(lake: Lake, days: list[date], live: Release | None, full: bool) -> Iterator[Action]:
    for model in lake.settings.training.models:
        if is_worth_training(days, model, live):
            run, is_done = plan_run(lake, days[-1], model, full)
            if not is_done:
                why = "--full-retrain" if full else "its samples or settings are new"
                yield Action("train", f"{model} up to {run.day}, if there is enough to learn from", why)
            elif run.state in ("trained", "passed"):
                yield Action("validate" if run.state == "trained" else "promote", run.id, "an earlier run stopped")


def _spans(days: Iterable[date]) -> str:
    """Such as "2026-03-01 to 2026-03-04, 2026-03-09"."""
    runs = groupby(enumerate(sorted(days)), key=lambda each: each[1].toordinal() - each[0])
    spans = [[day for _, day in run] for _, run in runs]
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans)


@contextmanager
def _stand_in(settings: Settings) -> Iterator[Lake]:
    """A home with the same settings, a copy of the ledger, and hard links to the lake's files."""
    with scratch_folder(settings) as folder:
        copy = settings.in_folder(folder)
        copy._is_rehearsal = True
        if Deed(settings).file.exists():
            with Ledger(copy).engine.begin() as target:
                Ledger(settings).copy_into(target)
        elif (ledger := settings.home / "ledger.db").exists():
            # Opening it as a ledger could migrate it.
            copy_sqlite(ledger, copy.home / ledger.name)
        else:
            require_unused(settings)
        lake = Lake(copy)
        for file in lake.files():
            # One that is only in object storage is fetched if it is read.
            if (stored := settings.home / "lake" / file).exists():
                (lake.root / file).parent.mkdir(parents=True, exist_ok=True)
                (lake.root / file).hardlink_to(stored)
        yield lake


@contextmanager
def _quiet() -> Iterator[None]:
    """The steps would report what they did to the copy as done."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
