"""Rows a second read and encoded on one core, against commit afc137a. Each side reads the samples that it wrote."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.shops import LARGE, built_home, checkout, last_days

EARLIER, REPEATS, MODELS = "afc137a", 5, ("din", "gin", "dcin")
EARLIER_SAMPLES = "from benchmarks.shops import *; print(last_days(built(LARGE, 1), 1).root)"
# Each pass has a new process, and starts by encoding the day's items.
ONE_PASS = """
import os, sys, time
from pathlib import Path
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from coclick.training.{0}samples import SampleFolder
from coclick.training.{0}streaming import Stream
from coclick.training.{1} import prepare
folder = SampleFolder.open(Path(sys.argv[1])).for_model(sys.argv[2])
stream, chunks = Stream(folder, prepare(folder)[0].model), folder.chunks(folder.manifest.split.learned)
started = time.perf_counter()
rows = sum(len(pages.labels) for pages, _ in stream(chunks))
print(rows / (time.perf_counter() - started))
"""


def python(source: Path, *arguments: Any) -> str:
    """The last line that a script prints, when run with the Coclick in `source`."""
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-c", *map(str, arguments)]
    return subprocess.check_output(command, cwd=source, env=environment, text=True).splitlines()[-1]


def run() -> dict[str, Any]:
    earlier = checkout(EARLIER)
    sides = {
        EARLIER: (earlier, ONE_PASS.format("", "fitting"), Path(python(earlier, EARLIER_SAMPLES))),
        "now": (
            Path(__file__).parents[1],
            ONE_PASS.format("data.", "trainer"),
            last_days(built_home(LARGE, 1), 1).root,
        ),
    }
    megabytes = {
        name: sum(path.stat().st_size for path in side[2].glob("samples.2*")) >> 20 for name, side in sides.items()
    }
    results: dict[str, Any] = {"samples_mb": megabytes}
    for model in MODELS:
        passes = [{name: float(python(*side, model)) for name, side in sides.items()} for _ in range(REPEATS)]
        speeds = {name: round(statistics.median(each[name] for each in passes)) for name in sides}
        results[model] = speeds | {"ratio": round(speeds["now"] / speeds[EARLIER], 1)}
    return results
