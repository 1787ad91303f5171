"""Tuning a model on a home's samples, short of the pages that the gate would hold out."""

import json
import time
from typing import Any

from coclick.errors import CoclickError
from coclick.model_inputs import ONLINE_MODELS
from coclick.retraining.experiments import experiment_record, require_known, require_samples, save_experiment
from coclick.retraining.sample_export import export_samples
from coclick.settings import Settings
from coclick.settings.learning import Variant
from coclick.training.data.splitting import CannotSplit
from coclick.utils.scratch import scratch_folder


def tune(settings: Settings, name: str, minutes: float, trials: int | None = None) -> dict[str, Any]:
    """Save the trials as an experiment, with the best one's settings as TOML."""
    deadline, variants = time.monotonic() + 60 * minutes, settings.training.variants
    require_known(
        "model", [name], [*ONLINE_MODELS, *(each for each in variants if variants[each].model in ONLINE_MODELS)]
    )
    from coclick.training.evaluation.studies import StudyRunner  # torch takes seconds to import
    from coclick.training.evaluation.tuning import search

    lake, days = require_samples(settings)
    with scratch_folder(settings.home) as root:
        try:
            gate = export_samples(lake, days, root / "samples", "dnn").manifest.split.holdout
            folder = export_samples(lake, days, root / "samples", "dnn", share=1, until=gate.start)
        except CannotSplit as reason:
            raise CoclickError(f"There is too little data to tune on: {reason}. Add more logs.") from None
        runner = StudyRunner(folder, 1, deadline)
        results = search(runner, settings.training.variant(name), trials)
    if len(results) < 2:
        raise CoclickError(
            f"{minutes:g} minutes are too few to train {name} twice. Raise --minutes, or lower training.days."
        )

    (_, current), *others = results
    ranked = sorted(enumerate(others, 1), key=lambda each: each[1][1].log_loss)
    rows = [runner.row("current settings", current, None)]
    rows += [runner.row(f"trial {number}", result, current) for number, (_, result) in ranked]
    change, best = rows[1]["difference"]["log_loss"], ranked[0][1][0]
    record = experiment_record(settings, runner, {f"tuning {name}": rows})
    record |= {
        "is_better": change["high"] < 0,
        "best": best.model_dump(exclude_unset=True),
        "toml": as_toml(name, best),
    }
    save_experiment(settings, record)
    return record


def as_toml(name: str, variant: Variant) -> str:
    lines = [f"[training.variants.tuned_{name[:44]}]"]
    for key, value in {"model": variant.model, **variant.changes}.items():
        values = {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
        lines += [f"{path} = {json.dumps(each)}" for path, each in values.items()]
    return "\n".join(lines)
