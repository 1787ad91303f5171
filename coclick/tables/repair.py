"""Damaged partitions that neither ingest nor the builder has rebuilt."""

from coclick.spec.schemas import INGESTED_TABLES
from coclick.storage.lake import Lake


def describe_damage(lake: Lake) -> str | None:
    """A message that names the damage and its remedy, if there is any."""
    if not lake.damaged:
        return None
    table, day = min(lake.damaged, key=lambda key: (key[0] not in INGESTED_TABLES, key))
    others = f", and {len(lake.damaged) - 1} more partitions are" if len(lake.damaged) > 1 else ""
    return f"The lake's {table} of {day} are missing or damaged{others}. {lake.remedy(table, day)}"


def drop_damaged_tables(lake: Lake) -> None:
    """Call after a build: partitions that are still damaged are too old to rebuild, and nothing reads them."""
    if expired := [lake.partitions[table][day] for table, day in lake.damaged if table not in INGESTED_TABLES]:
        lake.drop(expired)
