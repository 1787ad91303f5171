"""The gate for the outcomes' heads. Each is scored on its own holdout: the newest pages whose windows have closed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.settings.learning import Gate
from coclick.spec.features import OutcomeSpec
from coclick.training.data.base_rates import sigmoid
from coclick.training.data.outcome_labels import LABEL_COLUMNS, OutcomeLabels, outcome_watermark
from coclick.training.data.samples import Period, SampleFolder, within
from coclick.training.data.splitting import MIN_PER_CLASS
from coclick.training.data.streaming import Stream
from coclick.training.evaluation.metrics import Measured, Outcomes, Scores, difference, measure, summaries
from coclick.training.model import Model
from coclick.training.model_card import ModelCard
from coclick.utils.arrow import as_array, factorize, list_lengths

# By outcome's name, for the heads that a model has and that can be evaluated.
Heads = dict[str, Measured]


@dataclass(frozen=True)
class OutcomeHoldout:
    periods: list[Period]
    rows: Outcomes

    @classmethod
    def read(cls, folder: SampleFolder, name: str, periods: list[Period]) -> OutcomeHoldout:
        labels_of, users = OutcomeLabels(folder.root), [pa.array([], pa.string())]
        by_page, by_row = [np.empty((2, 0), int)], [np.empty((2, 0))]
        for chunk in folder.chunks(*periods):
            pages = chunk.read([*LABEL_COLUMNS, "user_id", "positions"])
            positions = as_array(pages["positions"])
            users.append(as_array(pages["user_id"]))
            by_page.append(np.stack([list_lengths(positions), np.full(len(pages), chunk.day.day.toordinal())]))
            by_row.append(np.stack([labels_of(chunk.day, pages, [name], {name: periods})[:, 0], positions.flatten()]))
        (sizes, days), (labels, logged) = np.hstack(by_page, dtype=np.int64), np.hstack(by_row)
        page = np.arange(len(sizes)).repeat(sizes)
        user_numbers = factorize(pa.concat_arrays(users))[page]
        return cls(periods, Outcomes(labels > 0, page, user_numbers, logged.astype(int), days[page]))

    @property
    def counts(self) -> dict[str, int]:
        return {"rows": len(self.rows.labels), "positives": int(self.rows.labels.sum())}

    @property
    def note(self) -> str | None:
        """Why no head can be evaluated on it, if so."""
        rows, positives = self.counts.values()
        if not rows:
            return "no page that the models have not learned has a closed window yet"
        if min(positives, rows - positives) < MIN_PER_CLASS:
            return f"{positives:,} of {rows:,} held-out items had it, and it takes {MIN_PER_CLASS} of each kind"
        return None


class OutcomeComparison:
    def __init__(self, folder: SampleFolder, limits: Gate, cards: list[ModelCard]) -> None:
        """`cards` are those of all the compared models."""
        self.folder, self.limits = folder, limits
        self.holdouts: dict[OutcomeSpec, OutcomeHoldout] = {}
        self.constant: Heads = {}
        for outcome in folder.manifest.outcomes:
            split = folder.manifest.outcome_splits[outcome.name]
            periods = within(split.holdout, max(outcome_watermark(card, outcome) for card in cards))
            self.holdouts[outcome] = holdout = OutcomeHoldout.read(folder, outcome.name, periods)
            if not holdout.note:
                self.constant[outcome.name] = measure(
                    holdout.rows, Scores(*np.full((3, len(holdout.rows.labels)), split.rate))
                )

    def measure(self, model: Model) -> Heads | None:
        """None if a head has diverged. The log loss is of its own probabilities, which an objective adds up."""
        stream, heads = Stream(self.folder, model), {}
        for column, outcome in enumerate(model.card.outcomes):
            if (holdout := self.holdouts.get(outcome)) and not holdout.note:
                parts = [
                    [
                        logits(*chunk)[:, column].cpu().numpy()
                        for logits in (model.outcome_logits_at_top, model.outcome_logits)
                    ]
                    for chunk in stream(self.folder.chunks(*holdout.periods))
                ]
                if not np.isfinite(both := np.concatenate(parts, axis=1, dtype=np.float64)).all():
                    return None
                served, predicted = sigmoid(both)
                heads[outcome.name] = measure(holdout.rows, Scores(served, predicted, predicted))
        return heads

    def checks(self, new: Heads, rivals: dict[str, Heads]) -> dict[str, bool]:
        """A head fails only if it is worse by the margin and the interval together, since positives are few."""
        checks: dict[str, bool] = {}
        for name, ours in new.items():
            for rival, heads in {"a constant": self.constant, **rivals}.items():
                if name in heads:
                    checks |= self._against(name, ours, heads[name], rival)
        return checks

    def metrics(self, new: Heads, live: Heads) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for outcome, holdout in self.holdouts.items():
            name = outcome.name
            if name not in new:
                metrics[name] = {**holdout.counts, "note": holdout.note or "the model has no head for it"}
                continue
            others = {"baseline": self.constant[name]} | ({"live": live[name]} if name in live else {})
            roles = {"new": new[name], **others} | {
                f"new - {role}": difference(new[name], others[role]) for role in others
            }
            span = Period(start=holdout.periods[0].start, end=holdout.periods[-1].end).model_dump(mode="json")
            metrics[name] = {**holdout.counts, **span, **{role: summaries(each) for role, each in roles.items()}}
        return metrics

    def _against(self, name: str, ours: Measured, theirs: Measured, rival: str) -> dict[str, bool]:
        loss, auc, their_loss, their_auc = (each[metric] for each in (ours, theirs) for metric in ("log_loss", "auc"))
        assert loss and auc and their_loss and their_auc
        excess, shortfall = loss - their_loss, their_auc - auc
        change = f"{abs(excess.value) / their_loss.value:.1%} {'above' if excess.value > 0 else 'below'}"
        is_close = excess.value <= excess.margin + self.limits.margin * their_loss.value
        checks = {f"its log loss for {name} is {change} that of {rival}": is_close}
        if shortfall.value > shortfall.margin + self.limits.ranking_margin:
            checks[f"its AUC for {name} is {auc.value:.3f}, and {their_auc.value:.3f} for {rival}"] = False
        return checks
