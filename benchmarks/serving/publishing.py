"""`python -m benchmarks.serving.publishing coclick|stock HOME` publishes once, and prints its seconds and memory."""

import json
import re
import sys
import time
from pathlib import Path

import coclick.online.publisher  # noqa: F401  Feast's import is on neither side's clock
from benchmarks.serving import stock
from benchmarks.serving.features import DAY
from coclick.pipeline.releasing import publish_day
from coclick.settings import Settings
from coclick.storage.lake import Lake

side, settings, started = sys.argv[1], Settings.load(sys.argv[2]), time.perf_counter()
if side == "stock":
    stock.materialize(settings)
else:
    publish_day(Lake(settings), DAY)
seconds = time.perf_counter() - started
(peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
print("\n" + json.dumps({"seconds": round(seconds, 2), "peak_mb": int(peak) // 1024}))
