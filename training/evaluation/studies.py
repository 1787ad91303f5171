"""The papers' studies: variants of the models, each trained with several seeds and scored on one holdout."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any, get_args

from coclick.model_inputs import MODEL_INPUTS
from coclick.settings.learning import Addition, Hyperparameters, Variant
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import Estimate, Measured, difference, summaries
from coclick.training.model import Model
from coclick.training.trainer import train
from coclick.utils.progress import StageTimer


def variant_of(model: str, **network: Any) -> Variant:
    return Variant.model_validate({"model": model, "network": network})


def _sweep(model: str, setting: str, values: Sequence[int]) -> dict[str, Variant]:
    return {f"{model}, {setting} = {value}": variant_of(model, **{setting: value}) for value in values}


# Each variant is compared with the first of its study.
STUDIES: dict[str, dict[str, Variant]] = {
    "models": {name: variant_of(name) for name in MODEL_INPUTS},
    "neighbors": _sweep("gin", "neighbors", [5, 10, 20]),
    "depth": _sweep("gin", "depth", [0, 1, 2]),
    "additions": {
        "gdcin": variant_of("gdcin"),
        **{f"without {name}": variant_of("gdcin", **{name: False}) for name in get_args(Addition)},
        "as in the papers": variant_of("gdcin", paper=True),
    },
    "ablations": {
        "dcin": variant_of("dcin"),
        "without the explicit CIU": variant_of("dcin", without="explicit"),
        "without the implicit CIU": variant_of("dcin", without="implicit"),
        "without the AIAU": variant_of("dcin", without="aiau"),
    },
    "k1": _sweep("dcin", "k1", [1, 3, 5, 10]),
    "k2": _sweep("dcin", "k2", [5, 10, 20, 60]),
}


@dataclass(frozen=True)
class Result:
    measured: Measured
    seconds: float = 0  # of one training
    settings: dict[str, Any] = field(default_factory=dict)  # all of them, as a variant with the first seed

    @property
    def log_loss(self) -> float:
        """Infinite if the model diverged."""
        loss = self.measured["log_loss"]
        return loss.value if loss and math.isfinite(loss.value) else math.inf

    def row(self, name: str, reference: Result | None, baseline: Result | None = None) -> dict[str, Any]:
        differences = {
            key: summaries(difference(self.measured, other.measured)) if other else None
            for key, other in {"difference": reference, "gain_over_baseline": baseline}.items()
        }
        return {
            "variant": name,
            **summaries(self.measured),
            **differences,
            "seconds": self.seconds,
            "settings": self.settings,
        }


class StudyRunner:
    def __init__(self, folder: SampleFolder, seeds: int, deadline: float = math.inf) -> None:
        self.folder, self.holdout = folder, Holdout(folder)
        self.seeds, self.deadline = seeds, deadline
        self._results: dict[str, Result] = {}
        self._item_ctr = Result(self.holdout.measure(self.holdout.item_ctr()))

    def study(self, variants: Mapping[str, Variant | None]) -> list[dict[str, Any]]:
        """None stands for item CTR."""
        results = {name: self.result(variant, name) for name, variant in variants.items()}
        first = next(iter(results.values()))
        return [self.row(name, run, None if run is first else first) for name, run in results.items()]

    def row(self, name: str, result: Result, reference: Result | None) -> dict[str, Any]:
        return result.row(name, reference, self._item_ctr)

    def baseline(self) -> dict[str, Any]:
        return self._item_ctr.row("item CTR", None)

    def result(self, variant: Variant | None, name: str) -> Result:
        """A variant that several studies share is trained once."""
        if not variant:
            return self._item_ctr
        training = self.folder.manifest.training.changed_by(variant)
        settings = {"model": variant.model, **training.model_dump(include=set(Hyperparameters.model_fields))}
        if (key := repr(settings)) not in self._results:
            folders = [self.folder.for_variant(variant, training.seed + number) for number in range(self.seeds)]
            stage = StageTimer("experiment")
            runs, seconds = zip(*map(self._run, folders), strict=True)
            measured: Measured = {
                metric: Estimate.over_seeds([run[metric] for run in runs]) if all(run[metric] for run in runs) else None
                for metric in runs[0]
            }
            self._results[key] = Result(measured, mean(seconds), settings)
            stage.done(name)
        return self._results[key]

    def _run(self, folder: SampleFolder) -> tuple[Measured, float]:
        with tempfile.TemporaryDirectory(dir=self.folder.root) as saved:
            card = train(folder, Path(saved), deadline=self.deadline)
            return self.holdout.measure(self.holdout.scores(Model.load(Path(saved)))), card.seconds
