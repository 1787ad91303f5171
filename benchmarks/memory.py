"""The peak memory of a training job, with one day of samples and with ten."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring import apart
from coclick.training.data.samples import SampleFolder


def one_epoch(folder: SampleFolder) -> dict[str, int]:
    from coclick.training.trainer import train

    folder.manifest.training = folder.manifest.training.model_copy(update={"epochs": 1})
    with tempfile.TemporaryDirectory() as saved:
        return {"rows": train(folder, Path(saved)).rows}


def run() -> dict[str, Any]:
    from benchmarks.shops import SMALL, built, last_days  # the job's process must not load the pipeline

    settings, results = built(SMALL), {}
    for model in ("gin", "dcin"):
        one, ten = (apart(one_epoch, last_days(settings, days).for_model(model)) for days in (1, 10))
        results[model] = {"one day": one, "ten days": ten, "ratio": round(ten["peak_mb"] / one["peak_mb"], 2)}
    return results
