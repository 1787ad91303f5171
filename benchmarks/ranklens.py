"""Every model on the last day of RankLens (Metarank, CC BY-SA 4.0), with dropout tuned on the days before it."""

from typing import Any

from benchmarks.real_logs.datasets import DATA
from benchmarks.shops import RESULTS
from coclick.model_inputs import MODEL_INPUTS
from coclick.pipeline import steps
from coclick.pipeline.plan import Plan
from coclick.retraining.experiments import experiment_folder
from coclick.settings import SETTINGS_FILE, Settings
from coclick.training.data.samples import Period
from coclick.training.evaluation.studies import StudyRunner, variant_of

LOGS = DATA / "ranklens/logs"
DROPOUTS = (0, 0.5)


def run() -> dict[str, Any]:
    if not LOGS.is_dir():
        return {"skipped": f"there are no RankLens logs in {LOGS}; set PUBLIC_DATA"}
    home = RESULTS / "homes" / "ranklens"
    home.mkdir(parents=True, exist_ok=True)
    (home / SETTINGS_FILE).write_text(
        f"logs.path = '{LOGS.resolve()}'\nfeatures.freshness = 'realtime'\ntraining.network.position = false\n"
    )
    settings = Settings.load(home)
    Plan(settings, until="features").run()
    lake, days = steps.built_days(settings, "samples")

    earlier = StudyRunner(experiment_folder(lake, days[:-1], home / "earlier", with_earlier_pages=True), seeds=1)
    losses = {
        (model, dropout): loss.value
        for model in MODEL_INPUTS
        for dropout in DROPOUTS
        if (loss := earlier.result(variant_of(model, dropout=dropout), model).measured["log_loss"])
    }
    best = {model: min(DROPOUTS, key=lambda dropout: losses[model, dropout]) for model in MODEL_INPUTS}

    folder = experiment_folder(lake, days, home / "last", with_earlier_pages=True)
    # The logs end here, so the last half hour's labels are final too; the reference figures include them.
    last_day = Period(start=settings.start_of(days[-1]), end=settings.end_of(days[-1]))
    folder.manifest.split = folder.manifest.split.model_copy(update={"holdout": last_day})
    last = StudyRunner(folder, seeds=3)
    return {
        "chosen": min(losses, key=losses.__getitem__)[0],
        "earlier_losses": {f"{model}, dropout {dropout}": loss for (model, dropout), loss in losses.items()},
        "dropout": best,
        "holdout": last.holdout.describe(),
        "baseline": last.baseline(),
        "models": last.study({model: variant_of(model, dropout=dropout) for model, dropout in best.items()}),
    }
