"""Previews of a plan's steps. Logs are ingested and checked for real, in a scratch copy of the home.
Building, publishing and training are predicted, with the same staleness tests that those steps use."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import groupby
from typing import NamedTuple

from coclick.checks.calendar import Day, calendar, check_days, describe_hold, first_blocked, usable_days
from coclick.checks.features import current_feature_check
from coclick.ingest.run import Reingest
from coclick.pipeline import steps
from coclick.release.manager import needs_publishing
from coclick.release.manifest import Release, live_release
from coclick.retraining.runs import needs_training, plan_run
from coclick.settings import Settings
from coclick.storage.database import copy_sqlite
from coclick.storage.lake import Lake
from coclick.storage.ledger import LEDGER_FILE, Ledger, require_unused
from coclick.storage.ledger_owner import LedgerOwner
from coclick.storage.records import Partition
from coclick.tables.builder import Builder, BuildPlan
from coclick.tables.declarations import validate_declarations
from coclick.utils.progress import log
from coclick.utils.scratch import scratch_folder


class Action(NamedTuple):
    step: str
    what: str
    why: str


class DryRun:
    def __init__(self, lake: Lake, live: Release | None) -> None:
        self.lake, self.live = lake, live
        self.calendar: list[Day] = []
        self.is_held = False

    def ingest(self, days: list[date], reingest: Reingest) -> Iterator[Action]:
        before = self.lake
        steps.ingest(before.settings, days, reingest)
        self.lake = Lake(before.settings)
        for table, partitions in self.lake.partitions.items():
            reasons = defaultdict(list)
            for day, partition in partitions.items():
                if not (stored := before.partitions[table].get(day)):
                    reasons["new rows"].append(partition)
                elif stored.version != partition.version:
                    reasons["--reingest" if reingest and day in days else "late rows"].append(partition)
            for reason, changed in reasons.items():
                changed_days = [partition.day for partition in changed]
                rows = sum(new.rows for new in changed) - sum(old.rows for old in before.select(table, changed_days))
                yield Action("ingest", f"{table} of {_spans(changed_days)}", f"{reason} ({rows:+,})")

    def check(self, last: date | None) -> Iterator[Action]:
        yield from self._check_logs(last)
        yield from self.blocked(last)

    def build(self, last: date | None) -> Iterator[Action]:
        validate_declarations(self.lake)
        yield from self._check_logs(steps.last_day_to_build(self.lake, last))
        plans = Builder(self.lake, usable_days(self.calendar)).preview()
        reasons = [(plan.table.name, _rebuild_reason(plan, current), plan.day) for plan, current in plans]
        for (table, why), group in groupby(reasons, key=lambda reason: reason[:2]):
            yield Action("build", f"{table} of {_spans(day for _, _, day in group)}", why)

    def publish(self) -> Iterator[Action]:
        live, day = self.live, max(usable_days(self.calendar), default=None)
        if not day or (live and not needs_publishing(self.lake, live, day)):
            return
        if (check := current_feature_check(self.lake, day)) and check.blocks_release:
            self.is_held = True
            yield Action("stop", f"at {day}", describe_hold(check))
        else:
            why = "they are rebuilt" if live and live.day == day else f"{live.day if live else 'nothing'} is live"
            yield Action("publish", f"the features of {day}, if they pass their checks", why)

    def retrain(self, full: bool) -> Iterator[Action]:
        days = usable_days(self.calendar)
        for model in self.lake.settings.trained_models:
            if not self.is_held and needs_training(days, model, self.live):
                run, is_done = plan_run(self.lake, days[-1], model, full)
                if not is_done:
                    why = "--full-retrain" if full else "its samples or settings are new"
                    yield Action("train", f"{model} up to {run.day}, if there is enough data", why)
                elif run.state in ("trained", "passed"):
                    yield Action("validate" if run.state == "trained" else "promote", run.id, "an earlier run stopped")

    def blocked(self, last: date | None) -> Iterator[Action]:
        if day := first_blocked(self.calendar, last):
            yield Action("stop", f"at {day.day}", str(day.problem))

    def _check_logs(self, last: date | None) -> Iterator[Action]:
        unchecked = [
            day.day for day in calendar(self.lake) if day.state == "unchecked" and day.day <= (last or date.max)
        ]
        if unchecked:
            yield Action("check", f"the logs of {_spans(unchecked)}", "new or changed since the last check")
        self.calendar = check_days(self.lake, last)


@contextmanager
def scratch_home(settings: Settings) -> Iterator[DryRun]:
    """A home with the same settings, a copy of the ledger, and hard links to the lake's files."""
    with scratch_folder(settings.home) as folder:
        copy = settings.in_folder(folder)
        copy._is_dry_run, ledger = True, settings.home / LEDGER_FILE
        if LedgerOwner(settings).file.exists() or (settings.is_stateless and not ledger.exists()):
            with Ledger(copy).engine.begin() as target:
                Ledger(settings).copy_into(target)
        elif ledger.exists():
            # Opening it as a ledger could migrate it.
            copy_sqlite(ledger, copy.home / ledger.name)
        else:
            require_unused(settings)
        lake = Lake(copy)
        for file in lake.files():
            # Files that are only in object storage are fetched on demand.
            if (stored := settings.home / "lake" / file).exists():
                (lake.root / file).parent.mkdir(parents=True, exist_ok=True)
                (lake.root / file).hardlink_to(stored)
        level = log.level
        log.setLevel(logging.WARNING)  # the steps would report their work on the copy as done
        try:
            yield DryRun(lake, live_release(settings))
        finally:
            log.setLevel(level)


def _rebuild_reason(plan: BuildPlan, current: Partition | None) -> str:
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
    newer = {name: [part for part in read if part.built_at > current.built_at] for name, read in plan.reads.items()}
    # A previewed partition has no files, and rebuilding it may leave it unchanged.
    if stored := [name for name, partitions in newer.items() if any(part.files for part in partitions)]:
        return f"{' and '.join(stored)} changed"
    if rebuilt := [name for name, partitions in newer.items() if partitions]:
        return f"{' and '.join(rebuilt)} may change"
    return "its query, its settings or the days that it reads changed"


def _spans(days: Iterable[date]) -> str:
    """Such as "2026-03-01 to 2026-03-04, 2026-03-09"."""
    runs = groupby(enumerate(sorted(days)), key=lambda pair: pair[1].toordinal() - pair[0])
    spans = [[day for _, day in run] for _, run in runs]
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans)
