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
    METRIC_NAMES,
    Estimate,
    Measured,
    Scores,
    difference,
    mixed_groups,
    reliability,
    summaries,
)
from coclick.training.evaluation.outcome_gate import OutcomeComparison
from coclick.training.model import Model
from coclick.training.model_card import ModelCard

# A model that has learned nothing can beat a constant by rounding alone, so require this relative gain.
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
    card: ModelCard | None = None
    heads: dict[str, Measured] = field(default_factory=dict)  # by outcome, where it has one that can be evaluated

    def lacks_declarations_of(self, other: Contender) -> bool:
        ours, theirs = ({*each.card.inputs, *each.card.outcomes} if each.card else None for each in (self, other))
        return ours is not None and theirs is not None and not theirs <= ours

    @property
    def loss(self) -> Estimate:
        assert self.measured["log_loss"]
        return self.measured["log_loss"]


def evaluate_models(
    folder: SampleFolder,
    new: dict[str, Path],
    live: dict[str, Path],
    limits: Gate,
    configured: Collection[str],
    on_request: Collection[str] = (),
) -> Decision:
    """Score the holdout with the models as they were saved, which is how a server will load them.

    A `configured` live model stays until a new one of the same name replaces it. Any new model replaces the others,
    unless it answers only `on_request`.
    """
    holdout = Holdout(folder)
    summary = holdout.describe()

    def rejection(reason: str) -> Verdict:
        return Verdict(False, [reason], {"holdout": summary})

    if reason := holdout_problem(summary["pages"], summary["clicks"], summary["rows"]):
        return Decision(dict.fromkeys(new, rejection(reason)))
    cards = [ModelCard.load(path) for path in (*new.values(), *live.values())]
    comparison, incumbents = Comparison(holdout, limits, cards), {}
    for name, path in live.items():
        if isinstance(result := comparison.evaluate(f"the live {name}", path), str):
            return Decision(dict.fromkeys(new, rejection(f"the live {name} {result}")))
        incumbents[name] = result

    verdicts, winners = {}, {}
    outgoing = [model for name, model in incumbents.items() if name not in configured]
    for name, path in new.items():
        if isinstance(result := comparison.evaluate(name, path), str):
            verdicts[name] = rejection(f"it {result}")
            continue
        rivals = [*([] if name in on_request else outgoing), *([incumbents[name]] if name in incumbents else [])]
        checks = comparison.checks(result, rivals)
        passed = all(checks.values())
        reasons = [reason for reason, ok in checks.items() if passed or not ok]
        verdicts[name] = Verdict(passed, reasons, comparison.metrics(result, incumbents.get(name), incumbents))
        if passed:
            winners[name] = result

    retired = {}
    for name in incumbents.keys() - winners.keys():
        if winners.keys() - on_request and name not in configured:
            retired[name] = "it is no longer in training.models"
        elif reason := comparison.retirement_reason(incumbents[name]):
            retired[name] = reason
    staying = {name: model for name, model in (incumbents | winners).items() if name not in retired}
    # The default model must be able to serve the objective, so one without every head gives way to any with them.
    outcomes = set(folder.manifest.outcomes)
    defaults = {name: model for name, model in staying.items() if name not in on_request}
    eligible = {name: model for name, model in defaults.items() if model.card and outcomes <= set(model.card.outcomes)}
    eligible = eligible or defaults

    def is_outranked(name: str) -> bool:
        ranks_well = all(all(comparison.ranking(staying[name], other).values()) for other in eligible.values())
        return (name in defaults and name not in eligible) or not ranks_well

    standings = {name: (model.loss.value, is_outranked(name)) for name, model in staying.items()}
    return Decision(verdicts, standings, retired)


class Comparison:
    """Comparisons on one holdout. Checks are a dict from each one's description to whether it passed."""

    def __init__(self, holdout: Holdout, limits: Gate, cards: list[ModelCard]) -> None:
        self.holdout, self.limits, outcomes = holdout, limits, holdout.outcomes
        self.by_outcome = OutcomeComparison(holdout.folder, limits, cards)
        self.constant = self._contender("a constant", holdout.constant())
        self.item_ctr = self._contender("item CTR", holdout.item_ctr())
        # Where pages show one item each, a user's day stands in for the page.
        within = {("page_auc", "ndcg"): outcomes.pages, ("user_auc",): outcomes.user_days}
        enough = (names for names, groups in within.items() if mixed_groups(outcomes, groups).sum() >= MIN_PAGES)
        self.ranking_metrics = [*next(enough, ()), "position_auc"]

    def evaluate(self, name: str, folder: Path) -> Contender | str:
        """The model's results, or why it has none."""
        model = Model.load(folder)
        if model.card.seen_until > self.holdout.folder.manifest.split.holdout.start:
            return "has already seen part of the holdout"
        scores = self.holdout.scores(model)
        heads = self.by_outcome.measure(model)
        if model.card.validation_losses[1:2] == [None] or not np.isfinite(scores.served).all() or heads is None:
            return "diverged; lower training.learning_rate"
        return Contender(name, scores, self.holdout.measure(scores), model.card, heads)

    def checks(self, new: Contender, rivals: list[Contender]) -> dict[str, bool]:
        gain = self.constant.loss - new.loss
        beats_constant = gain.value > max(gain.margin, MIN_GAIN * self.constant.loss.value)
        caveat = "" if beats_constant else ", which is no clear gain"
        checks = {_describe_loss(new, self.constant) + caveat: beats_constant}
        for rival in (self.item_ctr, *rivals):
            # Rejecting it would withhold what the user has declared, so that needs a clear difference.
            lenient, excess = rival.lacks_declarations_of(new), new.loss - rival.loss
            allowed = self.limits.margin * rival.loss.value + lenient * excess.margin
            checks[_describe_loss(new, rival)] = excess.value <= allowed
            for index, (reason, ok) in enumerate(self.ranking(new, rival, lenient).items()):
                if not (ok and index):  # of the metrics that pass, report only the first
                    checks[reason] = ok
        ratio, constant_ratio = new.measured["calibration"], self.constant.measured["calibration"]
        assert ratio and constant_ratio
        # Allow for the constant's own bias, which shows an unusual period, and for sampling noise.
        allowed = self.limits.calibration + abs(constant_ratio.value - 1) + ratio.margin
        checks[f"it predicts {ratio.value:.2f} clicks for each real one"] = abs(ratio.value - 1) <= allowed
        return checks | self.by_outcome.checks(new.heads, {rival.name: rival.heads for rival in rivals})

    def ranking(self, ours: Contender, theirs: Contender, lenient: bool = False) -> dict[str, bool]:
        """Ours may be worse by the larger of the margin and the sampling noise; if `lenient`, by their sum."""
        checks, margin = {}, self.limits.ranking_margin
        for name in self.ranking_metrics:
            if (score := ours.measured[name]) and (other := theirs.measured[name]):
                change = score - other
                reason = f"its {METRIC_NAMES[name]} is {score.value:.3f}, and {other.value:.3f} for {theirs.name}"
                checks[reason] = -change.value <= (margin + change.margin if lenient else max(margin, change.margin))
        return checks

    def retirement_reason(self, live: Contender) -> str | None:
        """How a live model is clearly worse than item CTR, if it is."""
        excess = live.loss - self.item_ctr.loss
        if excess.value > excess.margin + self.limits.margin * self.item_ctr.loss.value:
            return _describe_loss(live, self.item_ctr)
        return next((reason for reason, ok in self.ranking(live, self.item_ctr, True).items() if not ok), None)

    def metrics(self, new: Contender, replaced: Contender | None, live: dict[str, Contender]) -> dict[str, Any]:
        holdout = self.holdout
        roles = {"new": new, "baseline": self.item_ctr} | ({"live": replaced} if replaced else {})
        others = {"constant": self.constant, ITEM_CTR: self.item_ctr, **live}
        outcomes = self.by_outcome.metrics(new.heads, replaced.heads if replaced else {})
        return {
            "holdout": holdout.describe(),
            "slices": {part: self._compare(roles, part) for part, mask in holdout.slices.items() if mask.any()},
            **({"outcomes": outcomes} if outcomes else {}),
            "contenders": {name: summaries(model.measured) for name, model in others.items()},
            "reliability": {
                role: reliability(holdout.outcomes.labels, model.scores.predicted) for role, model in roles.items()
            },
        }

    def _compare(self, roles: dict[str, Contender], part: str) -> dict[str, Any]:
        measured = {
            role: model.measured if part == "all" else self.holdout.measure(model.scores, part)
            for role, model in roles.items()
        }
        measured |= {f"new - {role}": difference(measured["new"], measured[role]) for role in roles.keys() - {"new"}}
        rows = int(self.holdout.slices[part].sum())
        return {"rows": rows, **{role: summaries(estimates) for role, estimates in measured.items()}}

    def _contender(self, name: str, scores: Scores) -> Contender:
        return Contender(name, scores, self.holdout.measure(scores))


def _describe_loss(ours: Contender, theirs: Contender) -> str:
    change = ours.loss.value / theirs.loss.value - 1
    return f"its log loss is {abs(change):.1%} {'above' if change > 0 else 'below'} that of {theirs.name}"
