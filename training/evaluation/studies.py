"""The papers' studies: variants of the models, each trained with several seeds and scored on one holdout."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

from coclick.model_inputs import ITEM_CTR, MODEL_INPUTS
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import Estimate, Measured, difference, summaries
from coclick.training.model import Model
from coclick.training.trainer import train
from coclick.utils.progress import StageTimer


@dataclass(frozen=True)
class Variant:
    model: str
    network: dict[str, Any] = field(default_factory=dict)


def _sweep(model: str, setting: str, values: Sequence[int]) -> dict[str, Variant]:
    return {f"{model}, {setting} = {value}": Variant(model, {setting: value}) for value in values}


# Each variant is compared with the first of its study.
STUDIES: dict[str, dict[str, Variant]] = {
    "models": {name: Variant(name) for name in MODEL_INPUTS},
    "neighbors": _sweep("gin", "neighbors", [5, 10, 20]),
    "depth": _sweep("gin", "depth", [0, 1, 2]),
    "ablations": {
        "dcin": Variant("dcin"),
        "without the explicit CIU": Variant("dcin", {"without": "explicit"}),
        "without the implicit CIU": Variant("dcin", {"without": "implicit"}),
        "without the AIAU": Variant("dcin", {"without": "aiau"}),
    },
    "k1": _sweep("dcin", "k1", [1, 3, 5, 10]),
    "k2": _sweep("dcin", "k2", [5, 10, 20, 60]),
}


@dataclass(frozen=True)
class Result:
    measured: Measured
    seconds: float  # of one training

    def row(self, name: str, reference: Result | None, baseline: Result | None = None) -> dict[str, Any]:
        differences = {
            key: summaries(difference(self.measured, other.measured)) if other else None
            for key, other in {"difference": reference, "gain_over_baseline": baseline}.items()
        }
        return {"variant": name, **summaries(self.measured), **differences, "seconds": self.seconds}


class StudyRunner:
    def __init__(self, folder: SampleFolder, seeds: int) -> None:
        self.folder, self.holdout = folder, Holdout(folder)
        first = folder.manifest.training.seed
        self.seeds = range(first, first + seeds)
        self._results: dict[str, Result] = {}
        self._item_ctr = Result(self.holdout.measure(self.holdout.item_ctr()), 0)

    def study(self, variants: dict[str, Variant]) -> list[dict[str, Any]]:
        results = {name: self.result(variant, name) for name, variant in variants.items()}
        first = next(iter(results.values()))
        return [run.row(name, None if run is first else first, self._item_ctr) for name, run in results.items()]

    def baseline(self) -> dict[str, Any]:
        return self._item_ctr.row("item CTR", None)

    def result(self, variant: Variant, name: str) -> Result:
        """A variant that several studies share is trained once."""
        if variant.model == ITEM_CTR:
            return self._item_ctr
        folders = [self.folder.for_model(variant.model, seed, **variant.network) for seed in self.seeds]
        key = folders[0].manifest.model_dump_json(include={"model", "training"})
        if key not in self._results:
            stage = StageTimer("experiment")
            runs, seconds = zip(*map(self._run, folders), strict=True)
            measured: Measured = {
                metric: Estimate.over_seeds([run[metric] for run in runs]) if all(run[metric] for run in runs) else None
                for metric in runs[0]
            }
            self._results[key] = Result(measured, mean(seconds))
            stage.done(name)
        return self._results[key]

    def _run(self, folder: SampleFolder) -> tuple[Measured, float]:
        with tempfile.TemporaryDirectory(dir=self.folder.root) as saved:
            card = train(folder, Path(saved))
            return self.holdout.measure(self.holdout.scores(Model.load(Path(saved)))), card.seconds
