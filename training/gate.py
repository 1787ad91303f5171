"""The gate: a new model goes live only if it holds up against the item-CTR baseline and the live model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coclick.settings.learning import Gate
from coclick.training.holdout import Holdout
from coclick.training.metrics import calibration, difference, log_loss, reliability, summaries
from coclick.training.model import Model
from coclick.training.samples import SampleFolder
from coclick.training.splitting import too_small_to_judge

RIVALS = {"baseline": "the item-CTR baseline", "live": "the live model"}


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reasons: list[str]
    metrics: dict[str, Any]


def judge(folder: SampleFolder, new: Path, live: Path | None, limits: Gate) -> Verdict:
    """Score the holdout with the models as they were saved, which is how a server will load them."""
    holdout = Holdout(folder)
    facts = holdout.describe()
    if reason := too_small_to_judge(facts["pages"], facts["clicks"], facts["rows"]):
        return Verdict(False, [reason], {"holdout": facts})

    scores = {"baseline": holdout.baseline}
    for role, path in {"new": new, "live": live}.items():
        if path:
            model = Model.load(path)
            if model.card.seen_until > folder.manifest.split.holdout.start:
                return Verdict(False, [f"the {role} model has already seen part of the holdout"], {"holdout": facts})
            scores[role] = holdout.scores(model)
            diverged = model.card.validation_losses[1:2] == [None] or not np.isfinite(scores[role]).all()
            if role == "new" and diverged:
                return Verdict(False, ["it diverged; lower training.learning_rate"], {"holdout": facts})

    findings = _findings(holdout, scores, limits)
    passed = all(findings.values())
    reasons = [reason for reason, holds in findings.items() if passed or not holds]
    metrics = {
        "holdout": facts,
        "slices": {part: _compare(holdout, scores, part) for part, chosen in holdout.slices.items() if chosen.any()},
        "reliability": {role: reliability(holdout.outcomes.labels, each) for role, each in scores.items()},
    }
    return Verdict(passed, reasons, metrics)


def _findings(holdout: Holdout, scores: dict[str, np.ndarray], limits: Gate) -> dict[str, bool]:
    """Each condition in words, and whether it holds."""
    losses = {role: log_loss(holdout.outcomes, each).value for role, each in scores.items()}
    findings = {}
    for role in (role for role in RIVALS if role in scores):
        change = losses["new"] / losses[role] - 1
        words = f"its log loss is {abs(change):.1%} {'above' if change > 0 else 'below'} that of {RIVALS[role]}"
        findings[words] = change <= limits.margin
    ratio = calibration(holdout.outcomes, scores["new"])
    assert ratio is not None
    # Only a bias that the holdout can tell from chance counts against it.
    findings[f"it predicts {ratio.value:.2f} clicks for each real one"] = (
        abs(ratio.value - 1) <= limits.calibration + ratio.margin
    )
    return findings


def _compare(holdout: Holdout, scores: dict[str, np.ndarray], part: str) -> dict[str, Any]:
    measured = {role: holdout.measure(each, part) for role, each in scores.items()}
    measured |= {f"new - {role}": difference(measured["new"], measured[role]) for role in RIVALS if role in scores}
    return {"rows": int(holdout.slices[part].sum()), **{role: summaries(each) for role, each in measured.items()}}
