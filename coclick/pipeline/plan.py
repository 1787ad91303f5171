"""The steps of `coclick run`, in order. The same plan is either run or, for a dry run, previewed."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from typing import Literal

from coclick.ingest.run import Reingest
from coclick.pipeline import steps
from coclick.pipeline.dry_run import Action, DryRun, scratch_home
from coclick.release.ownership import require_owner
from coclick.settings import Settings
from coclick.spec.tables import STAGES
from coclick.storage.locks import in_progress

Until = Literal["ingest", "features", "publish"]


@dataclass(frozen=True)
class Step:
    run: Callable[[], object]
    preview: Callable[[DryRun], Iterable[Action]] = lambda dry_run: ()
    # Retraining waits for such steps in other processes, so that a backfill retrains once.
    delays_retraining: bool = False


class Plan:
    """Runs the steps whose output is missing or stale, for the given days or for all."""

    def __init__(
        self,
        settings: Settings,
        days: Iterable[date] = (),
        until: Until | None = None,
        reingest: Reingest = False,
        full_retrain: bool = False,
    ) -> None:
        days = list(days)
        last, retrains = max(days, default=None), until is None
        ingest = Step(lambda: steps.ingest(settings, days, reingest), lambda dry: dry.ingest(days, reingest), retrains)
        check = Step(lambda: steps.check(settings, days), lambda dry: dry.check(last))
        build = Step(lambda: steps.build(settings, STAGES, last), lambda dry: dry.build(last), retrains)
        publish = Step(lambda: steps.publish(settings), DryRun.publish, retrains)
        check_parity = Step(lambda: steps.audit(settings))
        retrain = Step(lambda: steps.retrain(settings, full_retrain), lambda dry: dry.retrain(full_retrain))
        clean_up = Step(lambda: steps.tidy(settings))
        finish = Step(lambda: steps.finish(settings, days), lambda dry: dry.blocked(last))
        self.settings = settings
        self.steps = {
            "ingest": [ingest, check],
            "features": [ingest, build, finish],
            "publish": [ingest, build, publish, check_parity, clean_up, finish],
            None: [ingest, build, publish, check_parity, retrain, clean_up, finish],
        }[until]

    def run(self) -> None:
        require_owner(self.settings)
        with ExitStack() as backfill:
            if self.steps[0].delays_retraining:
                backfill.enter_context(in_progress(self.settings, "backfill"))
            for step in self.steps:
                if not step.delays_retraining:
                    backfill.close()
                step.run()

    def preview(self) -> list[Action]:
        with scratch_home(self.settings) as dry_run:
            return [action for step in self.steps for action in step.preview(dry_run)]
