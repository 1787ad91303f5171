"""`python -m benchmarks.serving.publishing coclick|stock HOME` publishes once, and prints its seconds and memory."""

import json
import sys
import time

import coclick.feature_repo.publisher  # noqa: F401  Feast's import is timed for neither side
from benchmarks.measuring import peak_megabytes
from benchmarks.serving import stock
from benchmarks.serving.features import DAY, QUERIES
from coclick.release import repair
from coclick.release.generations import write_tables
from coclick.release.manager import manage_releases
from coclick.settings import Settings

side, settings, started = sys.argv[1], Settings.load(sys.argv[2]), time.perf_counter()
if side == "stock":
    stock.materialize(settings)
else:
    with manage_releases(settings) as releases:
        repair.repair_registry(releases)
        tables = (releases.lake.partitions[table][DAY] for table in QUERIES)
        releases.release_generation(write_tables(releases.lake, releases.store, *tables), releases.state())
seconds = time.perf_counter() - started
print("\n" + json.dumps({"seconds": round(seconds, 2), "peak_mb": peak_megabytes()}))
