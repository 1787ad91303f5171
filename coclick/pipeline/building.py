"""Building tables, and the one answer to "what is stale?"."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from coclick import features, graph
from coclick.digest import digest
from coclick.progress import Stage, counted, track
from coclick.storage.engine import connect_for_tables, query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.tables import Table, shifted

# In order: each table reads only the logs and the tables before it.
STAGES: dict[str, list[Table]] = {
    "behaviour": [features.BOTS, features.PAGES, features.BEHAVIOUR],
    "graph": [graph.SESSIONS, graph.EDGES, graph.NEIGHBORS],
    "features": [features.COUNTS, features.ITEM_FEATURES, features.USER_FEATURES],
    "samples": [features.SAMPLES],
}


@dataclass(frozen=True)
class Plan:
    """What one partition would be built from now."""

    table: Table
    day: date
    reads: dict[str, list[Partition]]
    recipe: dict[str, Any]
    inputs: str
    basis: str


class Builder:
    def __init__(self, lake: Lake, days: list[date]) -> None:
        """`days` are the clear days. Nothing outside them is read, so unchecked logs reach no table."""
        self.lake, self.settings, self.days = lake, lake.settings, days

    def build(self, stage_name: str) -> int:
        """Build a stage's stale partitions, oldest first, and give the number of rows written."""
        stage, built = Stage(stage_name), []
        for table in STAGES[stage_name]:
            plans = [self._plan(table, day) for day in self._days_of(table)]
            for plan in track([plan for plan in plans if self._is_stale(plan)], f"Building {table.name}"):
                built.append(self._build(plan))
            # These were rebuilt further back to the same rows, so only their record changes.
            for plan in plans:
                partition = self.lake.partitions[table.name][plan.day]
                if partition.basis != plan.basis:
                    partition.basis = plan.basis
                    self.lake.commit([partition])
        rows = sum(partition.rows for partition in built)
        if built:
            days = {partition.day for partition in built} & set(self.days)
            stage.done(f"{counted(len(days), 'day')}: {counted(rows, 'row')}")
        return rows

    def stale_days(self) -> set[date]:
        """The days with a table that is missing, or whose inputs as they now stand have changed."""
        tables = [table for stage in STAGES.values() for table in stage]
        return {day for table in tables for day in self.days if self._is_stale(self._plan(table, day))}

    def preview(self) -> Iterator[tuple[Plan, Partition | None]]:
        """What building would do, and what each plan would replace. The lake object then holds stand-ins for them."""
        for table in (table for stage in STAGES.values() for table in stage):
            partitions = self.lake.partitions[table.name]
            for plan in (self._plan(table, day) for day in self._days_of(table)):
                if self._is_stale(plan):
                    yield plan, partitions.get(plan.day)
                    partitions[plan.day] = Partition(table.name, plan.day, [], 0, plan.inputs, plan.basis)
                partitions[plan.day].basis = plan.basis

    def _days_of(self, table: Table) -> list[date]:
        eve = [day - timedelta(days=1) for day in self.days[:1] if table.serves_next_day]
        return eve + self.days

    def _plan(self, table: Table, day: date) -> Plan:
        reads = {
            name: self.lake.select(name, self._readable(name, shifted(day, span(self.settings))))
            for name, span in table.reads.items()
        }
        if table.snapshot:
            snapshots = self.lake.select(table.snapshot)
            in_force = [snapshot for snapshot in snapshots if snapshot.day <= day + timedelta(days=1)]
            reads[table.snapshot] = in_force[-1:] or snapshots[:1]
        query, parameters = recipe = query_text(table.name), table.parameters(self.settings)
        partitions = [partition for partitions in reads.values() for partition in partitions]
        inputs = digest(recipe, [(partition.table, partition.version) for partition in partitions])
        basis = digest(recipe, [(partition.table, partition.basis) for partition in partitions])
        return Plan(table, day, reads, {**parameters, "query": digest(query)}, inputs, basis)

    def _readable(self, name: str, days: Iterable[date]) -> list[date]:
        first = self.days[0] - timedelta(days=1 if name == features.USER_FEATURES.name else 0)
        return [day for day in days if first <= day <= self.days[-1]]

    def _is_stale(self, plan: Plan) -> bool:
        current = self.lake.partitions[plan.table.name].get(plan.day)
        if current is None:
            return True
        if current.inputs == plan.inputs:
            return False
        only_late_events = current.basis == plan.basis
        # Features are read by the next day's samples, so they stay open as long as those do.
        age = (self.days[-1] - plan.day).days - plan.table.serves_next_day
        return not (only_late_events and plan.table.settles and age > self.settings.logs.late_days)

    def _build(self, plan: Plan) -> Partition:
        with connect_for_tables(self.settings) as engine:
            for name, partitions in plan.reads.items():
                engine.expose(name, name, self.lake.paths(partitions))
            values = {**plan.table.parameters(self.settings), "day_end": self.settings.end_of(plan.day)}
            partition = self.lake.write(engine, plan.table.name, plan.day, query_text(plan.table.name), **values)
        partition.inputs, partition.basis, partition.recipe = plan.inputs, plan.basis, plan.recipe
        self.lake.commit([partition])
        return partition
