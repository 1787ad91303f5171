"""The peak memory of a training job, with one day of samples and with ten."""

import subprocess
import sys
import tempfile
from typing import Any

from benchmarks.shops import SMALL, built, last_days
from coclick.training.samples import SampleFolder

# Linux's high-water mark for the process. getrusage() would count what it had before exec.
JOB = """
import pathlib, re, sys
from coclick.training.fitting import train
from coclick.training.samples import SampleFolder
card = train(SampleFolder.open(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]))
print(card.rows, re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def peak(folder: SampleFolder, model: str) -> dict[str, int]:
    folder = folder.for_model(model)
    folder.manifest.training = folder.manifest.training.model_copy(update={"epochs": 1})
    folder.save()
    with tempfile.TemporaryDirectory() as saved:
        rows, kilobytes = subprocess.check_output([sys.executable, "-c", JOB, folder.root, saved]).split()
    return {"rows": int(rows), "megabytes": int(kilobytes) // 1024}


def run() -> dict[str, Any]:
    settings, results = built(SMALL), {}
    for model in ("gin", "dcin"):
        one, ten = (peak(last_days(settings, days), model) for days in (1, 10))
        results[model] = {"one day": one, "ten days": ten, "ratio": round(ten["megabytes"] / one["megabytes"], 2)}
    return results
