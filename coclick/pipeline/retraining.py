"""Retraining in three steps that each record their result: train, validate and promote."""

import shlex
import shutil
import subprocess
from datetime import date
from pathlib import Path

from coclick.digest import digest
from coclick.errors import CoclickError
from coclick.online import open_store
from coclick.online.layout import LiveModel, Release, model_folder
from coclick.online.shelf import Shelf
from coclick.pipeline.export import export_samples
from coclick.pipeline.releasing import release_models
from coclick.pipeline.tracking import track_run
from coclick.progress import Stage, counted
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import TrainingRun
from coclick.training.card import CARD, Card
from coclick.training.samples import DAWN, MANIFEST, SampleFolder
from coclick.training.splitting import CannotSplit

# Settings that change where or when a model is trained, but not what it learns.
NOT_LEARNED_FROM = {"models", "device", "launcher", "checkpoint_minutes", "full_every_days"}


def is_worth_training(days: list[date], name: str, live: Release | None) -> bool:
    """A backfill that stops short of the live day has nothing newer to teach."""
    return bool(days) and not (live and live.day > days[-1] and name in live.models)


def plan_run(lake: Lake, day: date, name: str, full: bool) -> tuple[TrainingRun, bool]:
    """The training run for the samples up to this day, and whether it has been done."""
    settings = lake.settings
    learned = settings.training.model_dump(exclude=NOT_LEARNED_FROM)
    inputs = digest(learned, settings.gate.model_dump(), lake.partitions["samples"][day].basis)
    run_id = f"{name}.{day}.{inputs[:8]}{'.full' if full else ''}"
    # A full retrain stands for that day's ordinary one too.
    if done := lake.ledger.all(TrainingRun, TrainingRun.id.startswith(run_id)):
        return done[0], True
    return TrainingRun(id=run_id, model=name, day=day, inputs=inputs, state="trained"), False


def train_model(lake: Lake, days: list[date], name: str, full: bool = False) -> TrainingRun:
    """Train a model on the days' samples, unless that has been done. A killed run goes on from its checkpoint."""
    settings, stage = lake.settings, Stage(f"train {name}")
    with exclusive(settings, f"training-{name}"):
        run, is_done = plan_run(lake, days[-1], name, full)
        if is_done:
            return run
        _abandon_others(lake, run)
        samples, live = _samples_folder(settings, run), _live_folder(settings, name)
        try:
            if not any(partition.rows for partition in lake.select("page_views", days)):
                raise CannotSplit("there are no page views, and a model must see what was shown and not clicked")
            if not (samples / MANIFEST).exists():
                seen = Card.load(live).seen_until if live else DAWN
                parent = live if live and not full and _can_warm_start(settings, Card.load(live), run.day) else None
                export_samples(lake, days, samples, name, parent, seen)
        except CannotSplit as reason:
            run.state, run.reasons = "skipped", [str(reason)]
            shutil.rmtree(samples, ignore_errors=True)
            stage.done(f"skipped: {reason}")
        else:
            card = _fit(settings, samples, model_folder(settings, run.id))
            epochs = counted(len(card.validation_losses) - 1, "epoch")
            start = "warm start" if card.warm_started else "from scratch"
            stage.done(
                f"{start}, {counted(card.rows, 'row')} in {epochs} on {card.device}; kept epoch {card.kept_epoch}"
            )
        lake.ledger.save(run)
    return run


def validate_model(lake: Lake, name: str) -> TrainingRun | None:
    """Put a model that has been trained, if there is one, through the gate."""
    settings, stage = lake.settings, Stage(f"validate {name}")
    with exclusive(settings, f"training-{name}"):
        for run in lake.ledger.all(TrainingRun, TrainingRun.model == name, TrainingRun.state == "trained"):
            from coclick.training.gate import judge  # torch takes seconds to import

            samples = SampleFolder.open(_samples_folder(settings, run))
            verdict = judge(samples, model_folder(settings, run.id), _live_folder(settings, name), settings.gate)
            run.state, run.reasons, run.metrics = (
                "passed" if verdict.passed else "rejected",
                verdict.reasons,
                verdict.metrics,
            )
            lake.ledger.save(run)
            shutil.rmtree(samples.root)
            track_run(run, model_folder(settings, run.id))
            aucs = run.measured("new", "auc"), run.measured("baseline", "auc")
            scored = "AUC {:.3f} against the baseline's {:.3f}; ".format(*aucs) if None not in aucs else ""
            stage.done(f"{run.state}: {scored}{'; '.join(run.reasons)}")
            return run
    return None


def promote_models(lake: Lake) -> Release | None:
    """Release the models that passed the gate, beside the live ones that they do not replace."""
    settings, stage = lake.settings, Stage("promote")
    with exclusive(settings, "release"):
        live = open_store(settings).live_release()
        runs = sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)
        passed = [run for run in runs if run.state == "passed"]
        if not passed or not live:
            return live
        models = {name: model for name, model in live.models.items() if name in settings.training.models}
        for run in runs:
            # A model that stays was judged on the new holdout too, and only losses on one holdout compare.
            if run.model in models and run.day == passed[-1].day and (loss := run.measured("live", "log_loss")):
                models[run.model] = LiveModel(id=models[run.model].id, log_loss=loss)
        for run in passed:
            models[run.model] = LiveModel(id=run.id, log_loss=run.measured("new", "log_loss"))
            run.state = "promoted"
        release = release_models(lake, models)
        lake.ledger.save(*passed)
    stage.done(f"{' and '.join(run.model for run in passed)} went live in release {release.id}")
    return release


def _samples_folder(settings: Settings, run: TrainingRun) -> Path:
    return settings.home / "training" / run.id


def _live_folder(settings: Settings, name: str) -> Path | None:
    live = open_store(settings).live_release()
    return Shelf(settings).model(live.models[name].id) if live and name in live.models else None


def _can_warm_start(settings: Settings, live: Card, day: date) -> bool:
    every = settings.training.full_every_days
    is_due = every is not None and (day - live.fresh_on).days >= every
    return not is_due and live.training.network == settings.training.network and live.features == settings.features


def _abandon_others(lake: Lake, run: TrainingRun) -> None:
    """Clear what was left of earlier runs of the model that were killed before their verdict."""
    for earlier in lake.ledger.all(TrainingRun, TrainingRun.model == run.model, TrainingRun.state == "trained"):
        earlier.state, earlier.reasons = "skipped", [f"{run.id} took its place before it was judged"]
        lake.ledger.save(earlier)
    for samples in _samples_folder(lake.settings, run).parent.glob(f"{run.model}.*"):
        if samples.name != run.id:
            shutil.rmtree(samples)
            if not (model_folder(lake.settings, samples.name) / CARD).exists():
                shutil.rmtree(model_folder(lake.settings, samples.name), ignore_errors=True)


def _fit(settings: Settings, samples: Path, destination: Path) -> Card:
    if not settings.training.launcher:
        from coclick.training.fitting import train

        folder = SampleFolder.open(samples)
        # A resumed run keeps its samples, but the device may be just what the operator has mended.
        folder.manifest.training = folder.manifest.training.model_copy(update={"device": settings.training.device})
        # One model uses every core, so two at once would only be slower.
        with exclusive(settings, "training"):
            return train(folder, destination)

    destination.mkdir(parents=True, exist_ok=True)
    words = [
        word.replace("{samples}", str(samples)).replace("{model}", str(destination))
        for word in settings.training.launcher
    ]
    try:
        subprocess.run(words, cwd=settings.home, stdin=subprocess.DEVNULL, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error.strerror if isinstance(error, OSError) else f"exit status {error.returncode}"
        raise CoclickError(
            f"training.launcher failed ({cause}): {shlex.quote(words[0])}. Mend it, and run again."
        ) from None
    if not (destination / CARD).exists():
        raise CoclickError(f"training.launcher left no model in {destination}. It must bring {{model}} back there.")
    return Card.load(destination)
