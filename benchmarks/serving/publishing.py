"""`python -m benchmarks.serving.publishing coclick|stock HOME` publishes once, and prints its seconds and memory."""

import json
import sys
import time

import coclick.online.publisher  # noqa: F401  Feast's import is on neither side's clock
from benchmarks.measuring import peak_megabytes
from benchmarks.serving import stock
from benchmarks.serving.features import DAY, QUERIES
from coclick.online import open_store
from coclick.pipeline.releasing import go_live, write_generation
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import Generation

side, settings, started = sys.argv[1], Settings.load(sys.argv[2]), time.perf_counter()
if side == "stock":
    stock.materialize(settings)
else:
    lake, store, generation = Lake(settings), open_store(settings), Generation(f"{DAY}.0123abcd", DAY, inputs="")
    lake.ledger.save(generation)
    write_generation(lake, store, generation.id, *(lake.partitions[table][DAY] for table in QUERIES))
    go_live(lake, store, None, DAY, generation=generation.id, models={}, previous=None)
seconds = time.perf_counter() - started
print("\n" + json.dumps({"seconds": round(seconds, 2), "peak_mb": peak_megabytes()}))
