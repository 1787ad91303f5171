"""The rejected rows, each with its file, line and reason."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from coclick.engines.duckdb import Engine
from coclick.ingest.files import LogFile
from coclick.ingest.log_settings import OUTCOME_PREFIX
from coclick.ingest.readers import Rejected
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Partition


class Quarantine:
    def __init__(self, engine: Engine, lake: Lake) -> None:
        self.engine, self.lake = engine, lake
        self.rereads: list[str] = []
        self.dropped: list[str] = []
        engine.expose("no_rows", "quarantine", [])
        engine.run("CREATE OR REPLACE TEMP TABLE quarantined AS FROM no_rows")

    def add(self, file: LogFile, rejected: list[Rejected], days: list[date]) -> None:
        if rejected:
            columns = {name: [getattr(row, name) for row in rejected] for name in ("line", "reason", "record")}
            self.engine.register("rejected", pa.table({"day": days, **columns}))
            query = "INSERT INTO quarantined BY NAME SELECT *, $log AS log, $file AS file FROM rejected"
            self.engine.run(query, log=file.log, file=file.name)

    def reconsider(self, delivery: Delivery) -> None:
        """The file is being read again under an earlier logs.start, so its out-of-range rows are checked again."""
        self.rereads.append(f"{delivery.log} {delivery.file}")

    def drop(self, deliveries: Sequence[Delivery]) -> None:
        """These parts of a table are gone, and so are their stored bad rows."""
        self.dropped += [f"{each.log} {each.file}" for each in deliveries if each.quarantined]

    def write(self, replaced: set[date]) -> list[Partition]:
        days = self.lake.partitions["quarantine"].keys() - replaced
        self.lake.expose(self.engine, "quarantine", days)
        query = """
            CREATE TEMP TABLE kept AS FROM quarantine
            WHERE NOT (day = $undated AND list_contains($rereads::VARCHAR[], log || ' ' || file))
                AND NOT list_contains($dropped::VARCHAR[], log || ' ' || file)"""
        self.engine.run(query, rereads=self.rereads, dropped=self.dropped, undated=UNDATED)
        # A file that grew is read again from its start, and its old bad rows must not be added twice.
        self.engine.run("CREATE TEMP TABLE added AS FROM quarantined ANTI JOIN kept USING (log, file, line, record)")
        query = """
            SELECT day FROM added
            UNION SELECT day FROM quarantine WHERE list_contains($dropped::VARCHAR[], log || ' ' || file)"""
        days = {day for (day,) in self.engine.rows(query, dropped=self.dropped)}
        days |= (replaced | ({UNDATED} if self.rereads else set())) & self.lake.partitions["quarantine"].keys()
        query = "SELECT * FROM (FROM kept UNION ALL FROM added) WHERE day = $day ORDER BY file, line, log"
        partitions = [self.lake.write(self.engine, "quarantine", day, query) for day in sorted(days)]
        # An outcome's bad rows do not count against their day.
        outcome_rows = dict(
            self.engine.rows(f"""
            SELECT day, count(*) FROM (FROM kept UNION ALL FROM added)
            WHERE starts_with(log, '{OUTCOME_PREFIX}') GROUP BY day""")
        )
        for partition in partitions:
            partition.recipe = {"outcome_rows": rows} if (rows := outcome_rows.get(partition.day)) else {}
        return partitions
