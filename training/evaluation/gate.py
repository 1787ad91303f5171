"""The gate: which of the new models, the live ones and item CTR should answer tomorrow's requests."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coclick.model_inputs import ITEM_CTR
from coclick.settings.learning import Gate
from coclick.training.data.samples import SampleFolder
from coclick.training.data.splitting import MIN_PAGES, holdout_problem
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import (
    Estimate,
    Measured,
    Scores,
    difference,
    mixed_groups,
    reliability,
    summaries,
)
from coclick.training.model import Model

MEASURE_NAMES = {
    "page_auc": "AUC per page",
    "ndcg": "NDCG",
    "user_auc": "AUC per user's day",
    "position_auc": "AUC at the same position",
}
# The scores of a model that has learned nothing differ by rounding, and so does its loss from a constant's.
MIN_GAIN = 0.001


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reasons: list[str]
    metrics: dict[str, Any]


@dataclass(frozen=True)
class Decision:
    verdicts: dict[str, Verdict]  # on each new model
    # By name, for the models that should be live: the log loss, and whether another of them ranks better.
    standings: dict[str, tuple[float, bool]] = field(default_factory=dict)
    retired: dict[str, str] = field(default_factory=dict)  # the live models that should not stay, and why


@dataclass(frozen=True)
class Contender:
    name: str
    scores: Scores
    measured: Measured

    @property
    def loss(self) -> Estimate:
        assert self.measured["log_loss"]
        return self.measured["log_loss"]


def evaluate_models(
    folder: SampleFolder, new: dict[str, Path], live: dict[str, Path], limits: Gate, wanted: Collection[str]
) -> Decision:
    """Score the holdout with the models as they were saved, which is how a server will load them.

    Live models that are `wanted` stay side by side, each until one of its name replaces it. The rest make way for any.
    """
    holdout = Holdout(folder)
    facts = holdout.describe()

    def refused(reason: str) -> Verdict:
        return Verdict(False, [reason], {"holdout": facts})

    if reason := holdout_problem(facts["pages"], facts["clicks"], facts["rows"]):
        return Decision(dict.fromkeys(new, refused(reason)))
    contest, incumbents = Comparison(holdout, limits), {}
    for name, path in live.items():
        if isinstance(entered := contest.enter(f"the live {name}", path), str):
            return Decision(dict.fromkeys(new, refused(f"the live {name} {entered}")))
        incumbents[name] = entered

    verdicts, winners = {}, {}
    outgoing = [each for name, each in incumbents.items() if name not in wanted]
    for name, path in new.items():
        if isinstance(entered := contest.enter(name, path), str):
            verdicts[name] = refused(f"it {entered}")
            continue
        findings = contest.findings(entered, [*outgoing, *([incumbents[name]] if name in incumbents else [])])
        passed = all(findings.values())
        reasons = [reason for reason, holds in findings.items() if passed or not holds]
        verdicts[name] = Verdict(passed, reasons, contest.metrics(entered, incumbents.get(name), incumbents))
        if passed:
            winners[name] = entered

    retired = {}
    for name in incumbents.keys() - winners.keys():
        if winners and name not in wanted:
            retired[name] = "it is no longer in training.models"
        elif reason := contest.why_retired(incumbents[name]):
            retired[name] = reason
    staying = {name: each for name, each in (incumbents | winners).items() if name not in retired}
    standings = {
        name: (each.loss.value, not all(all(contest.ranking(each, other).values()) for other in staying.values()))
        for name, each in staying.items()
    }
    return Decision(verdicts, standings, retired)


class Comparison:
    """Comparisons on one holdout. A finding is a condition in words, and whether it holds."""

    def __init__(self, holdout: Holdout, limits: Gate) -> None:
        self.holdout, self.limits, outcomes = holdout, limits, holdout.outcomes
        self.constant = self._contender("a constant", holdout.constant())
        self.item_ctr = self._contender("item CTR", holdout.item_ctr())
        # Where pages show one item each, a user's day stands in for the page.
        within = {("page_auc", "ndcg"): outcomes.pages, ("user_auc",): outcomes.user_days}
        enough = (names for names, groups in within.items() if mixed_groups(outcomes, groups).sum() >= MIN_PAGES)
        self.ranking_measures = [*next(enough, ()), "position_auc"]

    def enter(self, name: str, folder: Path) -> Contender | str:
        """The model's results, or why it has none."""
        model = Model.load(folder)
        if model.card.seen_until > self.holdout.folder.manifest.split.holdout.start:
            return "has already seen part of the holdout"
        scores = self.holdout.scores(model)
        if model.card.validation_losses[1:2] == [None] or not np.isfinite(scores.served).all():
            return "diverged; lower training.learning_rate"
        return self._contender(name, scores)

    def findings(self, new: Contender, rivals: list[Contender]) -> dict[str, bool]:
        gain = self.constant.loss - new.loss
        beats_constant = gain.value > max(gain.margin, MIN_GAIN * self.constant.loss.value)
        doubt = "" if beats_constant else ", which is no clear gain"
        findings = {_loss_in_words(new, self.constant) + doubt: beats_constant}
        for rival in (self.item_ctr, *rivals):
            findings[_loss_in_words(new, rival)] = new.loss.value <= (1 + self.limits.margin) * rival.loss.value
            for place, (words, holds) in enumerate(self.ranking(new, rival).items()):
                if not (holds and place):  # the first measure speaks for the others that hold
                    findings[words] = holds
        ratio, of_constant = new.measured["calibration"], self.constant.measured["calibration"]
        assert ratio and of_constant
        # An unusual evening misleads a constant too, and only a bias that is clear of chance counts.
        allowed = self.limits.calibration + abs(of_constant.value - 1) + ratio.margin
        findings[f"it predicts {ratio.value:.2f} clicks for each real one"] = abs(ratio.value - 1) <= allowed
        return findings

    def ranking(self, ours: Contender, theirs: Contender, strictly: bool = False) -> dict[str, bool]:
        """Ours may be worse by the margin or by chance, whichever is more; `strictly`, by both together."""
        findings, margin = {}, self.limits.ranking_margin
        for name in self.ranking_measures:
            if (own := ours.measured[name]) and (other := theirs.measured[name]):
                change = own - other
                words = f"its {MEASURE_NAMES[name]} is {own.value:.3f}, and {other.value:.3f} for {theirs.name}"
                findings[words] = -change.value <= (margin + change.margin if strictly else max(margin, change.margin))
        return findings

    def why_retired(self, live: Contender) -> str | None:
        """How a live model is clearly worse than item CTR, if it is."""
        excess = live.loss - self.item_ctr.loss
        if excess.value > excess.margin + self.limits.margin * self.item_ctr.loss.value:
            return _loss_in_words(live, self.item_ctr)
        return next((words for words, holds in self.ranking(live, self.item_ctr, True).items() if not holds), None)

    def metrics(self, new: Contender, replaced: Contender | None, live: dict[str, Contender]) -> dict[str, Any]:
        holdout = self.holdout
        roles = {"new": new, "baseline": self.item_ctr} | ({"live": replaced} if replaced else {})
        others = {"constant": self.constant, ITEM_CTR: self.item_ctr, **live}
        return {
            "holdout": holdout.describe(),
            "slices": {part: self._compare(roles, part) for part, chosen in holdout.slices.items() if chosen.any()},
            "contenders": {name: summaries(each.measured) for name, each in others.items()},
            "reliability": {
                role: reliability(holdout.outcomes.labels, each.scores.predicted) for role, each in roles.items()
            },
        }

    def _compare(self, roles: dict[str, Contender], part: str) -> dict[str, Any]:
        measured = {
            role: each.measured if part == "all" else self.holdout.measure(each.scores, part)
            for role, each in roles.items()
        }
        measured |= {f"new - {role}": difference(measured["new"], measured[role]) for role in roles.keys() - {"new"}}
        rows = int(self.holdout.slices[part].sum())
        return {"rows": rows, **{role: summaries(each) for role, each in measured.items()}}

    def _contender(self, name: str, scores: Scores) -> Contender:
        return Contender(name, scores, self.holdout.measure(scores))


def _loss_in_words(ours: Contender, theirs: Contender) -> str:
    change = ours.loss.value / theirs.loss.value - 1
    return f"its log loss is {abs(change):.1%} {'above' if change > 0 else 'below'} that of {theirs.name}"
