"""Searching a model's settings with Optuna, for the lowest log loss on a holdout."""

from contextlib import suppress
from functools import reduce
from itertools import count
from operator import or_
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from coclick.model_inputs import LIGHTGBM, MODEL_INPUTS
from coclick.settings.learning import Variant
from coclick.training.evaluation.studies import Result, StudyRunner

NETWORK: dict[str, BaseDistribution] = {
    "learning_rate": FloatDistribution(0.0005, 0.008, log=True),
    "embedding_learning_rate": FloatDistribution(0.005, 0.2, log=True),
    "min_count": CategoricalDistribution([2, 5, 10]),
    "network.width": CategoricalDistribution([16, 32, 64]),
    "network.dropout": FloatDistribution(0, 0.5, step=0.1),
}
BY_INPUT: dict[str, dict[str, BaseDistribution]] = {
    "neighbors": {
        "network.depth": CategoricalDistribution([1, 2]),
        "network.neighbors": CategoricalDistribution([5, 10, 20]),
    },
    "context": {"network.k1": CategoricalDistribution([1, 3, 5]), "network.k2": CategoricalDistribution([5, 10, 20])},
}
TREES: dict[str, BaseDistribution] = {
    "trees.leaves": IntDistribution(7, 127, log=True),
    "trees.min_rows": IntDistribution(20, 2000, log=True),
    "trees.shrinkage": FloatDistribution(0.02, 0.2, log=True),
}
# A budget seldom has room for many trials, so few are spent at random.
RANDOM_TRIALS = 5


def search(runner: StudyRunner, current: Variant, trials: int | None) -> list[tuple[Variant, Result]]:
    """The current settings, and then each trial's, until the runner's deadline."""
    by_input = [BY_INPUT.get(name, {}) for name in sorted(MODEL_INPUTS[current.model])]
    space = TREES if current.model == LIGHTGBM else reduce(or_, by_input, NETWORK)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=runner.folder.manifest.training.seed)
    study, results = optuna.create_study(sampler=sampler), []
    with suppress(TimeoutError):
        results.append((current, runner.result(current, "the current settings")))
        for number in range(1, trials + 1) if trials else count(1):
            trial = study.ask(space)
            variant = _changed(current, trial.params)
            results.append((variant, result := runner.result(variant, f"trial {number}")))
            study.tell(trial, result.log_loss)
    return results


def _changed(variant: Variant, values: dict[str, Any]) -> Variant:
    changes = variant.changes
    for path, value in values.items():
        section, _, name = path.rpartition(".")
        (changes.setdefault(section, {}) if section else changes)[name] = (
            float(f"{value:.2g}") if isinstance(value, float) else value
        )
    return Variant(model=variant.model, **changes)
