"""Builds tables, and is the only place that decides which partitions are stale."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import Any

from coclick.errors import CoclickError
from coclick.spec.schemas import is_ingested
from coclick.spec.tables import Table
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.tables.inputs import Inputs, inputs_have_expired, inputs_of
from coclick.tables.leaks import redact_leaks
from coclick.tables.runner import write_table
from coclick.utils.digest import digest
from coclick.utils.progress import StageTimer, pluralize, track

# A sample reads the window before its day, which reads its clicks' pages, which may have begun a day earlier.
DAYS_BEFORE_WINDOW = 3


@dataclass(frozen=True)
class BuildPlan:
    """What one partition would be built from now."""

    table: Table
    day: date
    reads: Inputs
    recipe: dict[str, Any]
    inputs: str
    lineage_digest: str


class Builder:
    def __init__(self, lake: Lake, days: list[date]) -> None:
        """`days` are the usable days. No other day is read, so unchecked logs reach no table."""
        self.lake, self.settings, self.days = lake, lake.settings, days
        self._redact_leaks = cache(lambda log: redact_leaks(lake, log, days))

    def build(self, stage_name: str) -> int:
        """Build a stage's stale partitions, and return the number of rows written."""
        stage = StageTimer(stage_name)
        tables = [table for table in self.lake.catalog.stored_tables if table.stage == stage_name]
        built = [partition for table in tables for partition in self.update(table)]
        rows = sum(partition.rows for partition in built)
        if built:
            days = {partition.day for partition in built} & set(self.days)
            stage.done(f"{pluralize(len(days), 'day')}: {pluralize(rows, 'row')}")
        return rows

    def update(self, table: Table) -> list[Partition]:
        """Build a table's stale partitions, oldest first."""
        for log in (name for name, span in table.reads.items() if span == "snapshot"):
            self._redact_leaks(log)
        plans = self._plans(table)
        built = [self._build(plan) for plan in track(list(filter(self._is_stale, plans)), f"Building {table.name}")]
        # An upstream rebuild that gave the same rows changes only the lineage digest.
        for plan in plans:
            partition = self.lake.partitions[table.name][plan.day]
            if partition.lineage_digest != plan.lineage_digest:
                partition.lineage_digest = plan.lineage_digest
                self.lake.commit([partition])
        return built

    def stale_days(self) -> set[date]:
        """The days with a table that is missing, or whose current inputs have changed."""
        stale = {
            plan.day for table in self.lake.catalog.stored_tables for plan in self._plans(table) if self._is_stale(plan)
        }
        return stale & set(self.days)

    def preview(self) -> Iterator[tuple[BuildPlan, Partition | None]]:
        """Yield each stale plan and the partition it would replace. Leaves placeholders in the Lake object."""
        for table in self.lake.catalog.stored_tables:
            partitions = self.lake.partitions[table.name]
            for plan in self._plans(table):
                if self._is_stale(plan):
                    self._require_unexpired_inputs(plan)
                    yield plan, partitions.get(plan.day)
                    partitions[plan.day] = Partition(table.name, plan.day, [], 0, plan.inputs, plan.lineage_digest)
                    self.lake.damaged.discard((table.name, plan.day))
                partitions[plan.day].lineage_digest = plan.lineage_digest

    def _plans(self, table: Table) -> list[BuildPlan]:
        """Skips days whose inputs have expired, except the newest, which must reflect the current settings."""
        day_before = [day - timedelta(days=1) for day in self.days[:1] if table.serves_next_day]
        recipe, plans = {**table.parameter_values(self.settings), "query": digest(table.query)}, []
        for day in day_before + self.days:
            if day == self.days[-1] or not inputs_have_expired(self.lake, table, day):
                reads = inputs_of(self.lake, table, day, self.days[0], self.days[-1])
                sources = [partition for partitions in reads.values() for partition in partitions]
                inputs = digest(recipe, [(source.table, source.version) for source in sources])
                lineage_digest = digest(recipe, [(source.table, source.lineage_digest) for source in sources])
                plans.append(BuildPlan(table, day, reads, recipe, inputs, lineage_digest))
        return plans

    def _is_stale(self, plan: BuildPlan) -> bool:
        current = self.lake.partitions[plan.table.name].get(plan.day)
        if current is None or (current.table, current.day) in self.lake.damaged:
            return True
        if current.inputs == plan.inputs:
            return False
        only_late_events = current.lineage_digest == plan.lineage_digest
        # Features are read by the next day's samples, so they accept late events for as long as those do.
        age = (self.days[-1] - plan.day).days - plan.table.serves_next_day
        return not (only_late_events and plan.table.freezes and age > self.settings.logs.late_days)

    def _require_unexpired_inputs(self, plan: BuildPlan) -> None:
        if inputs_have_expired(self.lake, plan.table, plan.day):
            raise CoclickError(
                f"The window of {plan.day} reaches before {self.lake.horizon}, and retention has removed those days. "
                f"Set graph.days to at most {(plan.day - self.lake.horizon).days - DAYS_BEFORE_WINDOW + 1}. "
                "For a longer window, raise retention.lake_days first, and wait for the lake to fill."
            )

    def _build(self, plan: BuildPlan) -> Partition:
        self._require_unexpired_inputs(plan)
        partition = write_table(self.lake, plan.table, plan.day, plan.reads)
        partition.inputs, partition.lineage_digest, partition.recipe = plan.inputs, plan.lineage_digest, plan.recipe
        self.lake.commit([partition])
        return partition


def describe_damage(lake: Lake) -> str | None:
    """A message that names the damage and its remedy, if there is any."""
    if not lake.damaged:
        return None
    table, day = min(lake.damaged, key=lambda key: (not is_ingested(key[0]), key))
    others = f", and {len(lake.damaged) - 1} more partitions are" if len(lake.damaged) > 1 else ""
    return f"The lake's {table} of {day} are missing or damaged{others}. {lake.remedy(table, day)}"


def drop_unused_tables(lake: Lake) -> None:
    """After a build: the tables of declarations that were removed, and damaged partitions too old to rebuild."""
    undeclared = lake.partitions.keys() - lake.catalog.schemas.keys()
    unused = lake.damaged | {(table, day) for table in undeclared for day in lake.partitions[table]}
    if partitions := [lake.partitions[table][day] for table, day in unused if not is_ingested(table)]:
        lake.drop(partitions)
