"""Detecting attribute changes between snapshots, and converting older samples to the newer names and units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coclick.engines.duckdb import connect
from coclick.spec.queries import query_text
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.utils.files import atomic_write

# By attribute name: a list of quantiles if numeric, or the common values and their shares if categorical.
Profile = dict[str, Any]

SAMPLED_ROWS, COMMON_VALUES = 100_000, 20
QUANTILES = [step / 40 for step in range(1, 40)]
# Thresholds on the distance between distributions, from 0 to 1.
SIMILAR, DRIFTED = 0.15, 0.3


@dataclass(frozen=True)
class Change:
    name: str
    kind: Literal["renamed", "rescaled", "drifted", "gone", "new"]
    new_name: str | None = None
    factor: float = 1

    def __str__(self) -> str:
        phrases = {
            "renamed": f"is now called {self.new_name}",
            "rescaled": f"is now {self.factor:.3g} times as large",
            "drifted": "has drifted",
        }
        return f"{self.name} {phrases.get(self.kind, f'is {self.kind}')}"


def profile(lake: Lake, snapshot: Partition, log: str) -> Profile:
    with connect(lake.settings) as engine:
        engine.expose("snapshot", log, lake.paths([snapshot]))
        engine.run(f"CREATE VIEW stored AS SELECT {log.removesuffix('s')}_id AS id, * FROM snapshot")
        sampling = {"step": 1 + snapshot.rows // SAMPLED_ROWS, "values": COMMON_VALUES, "quantiles": QUANTILES}
        rows = engine.rows(query_text("attributes/profile"), **sampling)
    return {name: quantiles or shares for name, quantiles, shares in rows}


def changes(before: Profile, after: Profile) -> list[Change]:
    """New values of a category do not count as a change, since a warm start adds embeddings for them."""
    kept = {name for name in before if isinstance(after.get(name), type(before[name]))}
    detected, unmatched = [], sorted(after.keys() - kept)
    for name in sorted(before):
        if name not in kept:
            distances = {other: distance(before[name], after[other]) for other in unmatched}
            if distances and distances[nearest := min(distances, key=distances.__getitem__)] < SIMILAR:
                unmatched.remove(nearest)
                detected.append(Change(name, "renamed", nearest))
            else:
                detected.append(Change(name, "gone"))
        elif isinstance(before[name], list) and (change := _numeric_change(name, before[name], after[name])):
            detected.append(change)
    return detected + [Change(name, "new") for name in unmatched]


def _numeric_change(name: str, before: list[float], after: list[float]) -> Change | None:
    # A constant, such as the export time, carries no signal.
    if before[0] == before[-1] or distance(before, after) <= DRIFTED:
        return None
    factor = float(np.abs(after).sum() / np.abs(before).sum())
    if distance([factor * value for value in before], after) < SIMILAR:
        return Change(name, "rescaled", factor=factor)
    return Change(name, "drifted")


def distance(one: Any, other: Any) -> float:
    """Kolmogorov-Smirnov distance for numbers, with a 1% tolerance. For categories, one minus the overlap."""
    if type(one) is not type(other):
        return 1
    if isinstance(one, dict):
        shared = sum(min(share, other.get(value, 0)) for value, share in one.items())
        return 1 - shared / (max(sum(one.values()), sum(other.values())) or 1)
    tolerance = min(np.ptp(one), np.median(np.abs(one))) / 100 + 1e-9 * np.abs(one).max()
    gaps = (
        np.searchsorted(first, first, "right") - np.searchsorted(second, np.add(first, tolerance), "right")
        for first, second in ((one, other), (other, one))
    )
    return max(float(gap.max()) for gap in gaps) / len(QUANTILES)


def restate(path: Path, entity: str, detected: list[Change]) -> None:
    """Rename and rescale the attributes in a samples or item features file. Its other hard links are unchanged."""
    if not (detected := [change for change in detected if change.kind in ("renamed", "rescaled")]):
        return
    with (
        atomic_write(path) as draft,
        pq.ParquetFile(path) as file,
        pq.ParquetWriter(draft, file.schema_arrow) as writer,
    ):
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group)
            for column in (f"{entity}_categories", f"{entity}_numbers"):
                maps = _restated(rows[column].combine_chunks(), detected)
                rows = rows.set_column(rows.column_names.index(column), rows.field(column), maps)
            writer.write_table(rows)


def _restated(maps: pa.MapArray, detected: list[Change]) -> pa.MapArray:
    keys, values = maps.keys.dictionary_encode(), maps.items
    by_name = {change.name: change for change in detected}
    applied = [by_name.get(name, Change(name, "new")) for name in keys.dictionary.to_pylist()]
    names = pa.array([change.new_name or change.name for change in applied], pa.string()).take(keys.indices)
    if pa.types.is_floating(values.type):
        values = pa.array(values.to_numpy() * np.array([change.factor for change in applied])[keys.indices.to_numpy()])
    return pa.MapArray.from_arrays(maps.offsets, names, values, maps.type, mask=maps.is_null())
