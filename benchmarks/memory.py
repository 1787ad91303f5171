"""The peak memory of a training job, with one day of samples and with ten."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure
from coclick.training.data.samples import SampleFolder


def one_epoch(folder: SampleFolder) -> dict[str, int]:
    from coclick.training.trainer import train

    folder.manifest.training = folder.manifest.training.model_copy(update={"epochs": 1})
    with tempfile.TemporaryDirectory() as output:
        return {"rows": train(folder, Path(output)).rows}


def run() -> dict[str, Any]:
    from benchmarks.shops import SMALL, built_home, last_days  # the job's process must not load the pipeline

    settings, results = built_home(SMALL), {}
    for model in ("gin", "dcin"):
        one, ten = (measure(one_epoch, last_days(settings, days).for_model(model)) for days in (1, 10))
        results[model] = {"one day": one, "ten days": ten, "ratio": round(ten["peak_mb"] / one["peak_mb"], 2)}
    return results
