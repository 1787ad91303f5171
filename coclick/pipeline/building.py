"""Building tables, and the one answer to "what is stale?"."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from coclick import features, graph
from coclick.digest import digest
from coclick.errors import CoclickError
from coclick.features.leaks import redact_leaks
from coclick.progress import Stage, counted, track
from coclick.storage.computing import write_table
from coclick.storage.engine import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.tables import Inputs, Table

# In order: each table reads only the logs and the tables before it.
STAGES: dict[str, list[Table]] = {
    "behaviour": [features.BOTS, features.PAGES, features.BEHAVIOUR],
    "graph": [graph.SESSIONS, graph.EDGES, graph.NEIGHBORS],
    "features": [features.COUNTS, features.ITEM_FEATURES],
    "samples": [features.VISITORS, features.SAMPLES],
}
TABLES = [table for stage in STAGES.values() for table in stage]
# A sample reads the window before its day; that reads its clicks' pages, and those may have begun the day before.
DAYS_BEFORE_WINDOW = 3


@dataclass(frozen=True)
class Plan:
    """What one partition would be built from now."""

    table: Table
    day: date
    reads: Inputs
    recipe: dict[str, Any]
    inputs: str
    basis: str


class Builder:
    def __init__(self, lake: Lake, days: list[date]) -> None:
        """`days` are the clear days. Nothing outside them is read, so unchecked logs reach no table."""
        self.lake, self.settings, self.days = lake, lake.settings, days

    def build(self, stage_name: str) -> int:
        """Build a stage's stale partitions, and give the number of rows written."""
        stage = Stage(stage_name)
        built = [partition for table in STAGES[stage_name] for partition in self.update(table)]
        rows = sum(partition.rows for partition in built)
        if built:
            days = {partition.day for partition in built} & set(self.days)
            stage.done(f"{counted(len(days), 'day')}: {counted(rows, 'row')}")
        return rows

    def update(self, table: Table) -> list[Partition]:
        """Build a table's stale partitions, oldest first."""
        if table.snapshot:
            redact_leaks(self.lake, table.snapshot, self.days)
        plans = self._plans(table)
        built = [self._build(plan) for plan in track(list(filter(self._is_stale, plans)), f"Building {table.name}")]
        # These were rebuilt further back to the same rows, so only their record changes.
        for plan in plans:
            partition = self.lake.partitions[table.name][plan.day]
            if partition.basis != plan.basis:
                partition.basis = plan.basis
                self.lake.commit([partition])
        return built

    def stale_days(self) -> set[date]:
        """The days with a table that is missing, or whose inputs as they now stand have changed."""
        return {plan.day for table in TABLES for plan in self._plans(table) if self._is_stale(plan)} & set(self.days)

    def preview(self) -> Iterator[tuple[Plan, Partition | None]]:
        """What building would do, and what each plan would replace. The lake object then holds stand-ins for them."""
        for table in TABLES:
            partitions = self.lake.partitions[table.name]
            for plan in self._plans(table):
                if self._is_stale(plan):
                    self._refuse_expired(plan)
                    yield plan, partitions.get(plan.day)
                    partitions[plan.day] = Partition(table.name, plan.day, [], 0, plan.inputs, plan.basis)
                    self.lake.damaged.discard((table.name, plan.day))
                partitions[plan.day].basis = plan.basis

    def _plans(self, table: Table) -> list[Plan]:
        """A day whose inputs have expired stays as it is. The newest day must follow the settings."""
        eve = [day - timedelta(days=1) for day in self.days[:1] if table.serves_next_day]
        recipe, plans = {**table.parameters(self.settings), "query": digest(query_text(table.name))}, []
        for day in eve + self.days:
            if day == self.days[-1] or not table.has_expired(self.lake, day):
                reads = table.inputs(self.lake, day, self.days[0], self.days[-1])
                partitions = [partition for partitions in reads.values() for partition in partitions]
                inputs = digest(recipe, [(partition.table, partition.version) for partition in partitions])
                basis = digest(recipe, [(partition.table, partition.basis) for partition in partitions])
                plans.append(Plan(table, day, reads, recipe, inputs, basis))
        return plans

    def _is_stale(self, plan: Plan) -> bool:
        current = self.lake.partitions[plan.table.name].get(plan.day)
        if current is None or (current.table, current.day) in self.lake.damaged:
            return True
        if current.inputs == plan.inputs:
            return False
        only_late_events = current.basis == plan.basis
        # Features are read by the next day's samples, so they stay open as long as those do.
        age = (self.days[-1] - plan.day).days - plan.table.serves_next_day
        return not (only_late_events and plan.table.settles and age > self.settings.logs.late_days)

    def _refuse_expired(self, plan: Plan) -> None:
        if plan.table.has_expired(self.lake, plan.day):
            raise CoclickError(
                f"The window of {plan.day} reaches before {self.lake.horizon}, and retention has removed those days. "
                f"Set graph.days to at most {(plan.day - self.lake.horizon).days - DAYS_BEFORE_WINDOW + 1}. "
                "For a longer window, raise retention.lake_days first, and wait for the lake to fill."
            )

    def _build(self, plan: Plan) -> Partition:
        self._refuse_expired(plan)
        partition = write_table(self.lake, plan.table, plan.day, plan.reads)
        partition.inputs, partition.basis, partition.recipe = plan.inputs, plan.basis, plan.recipe
        self.lake.commit([partition])
        return partition
