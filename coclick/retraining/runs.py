"""Training a model on the newest samples: warm-started from the live one if safe, otherwise from scratch."""

import json
from datetime import date
from pathlib import Path

import sqlalchemy as sa

from coclick.model_inputs import LIGHTGBM
from coclick.monitoring.alerts import alert
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release, live_release
from coclick.retraining.field_leaks import accepted_fields, find_leaks, is_about
from coclick.retraining.fitting import fit
from coclick.retraining.lineage import Lineage
from coclick.retraining.run_files import RunFiles
from coclick.retraining.sample_export import export_samples
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive, require_locks
from coclick.storage.records import TrainingRun
from coclick.training.data.samples import SampleFolder
from coclick.training.data.splitting import CannotSplit
from coclick.training.model_card import MODEL_FILES, OPTIMIZER_FILE, ModelCard
from coclick.utils.digest import digest
from coclick.utils.files import write_file
from coclick.utils.progress import StageTimer, log, pluralize
from coclick.utils.times import UNIX_EPOCH

# Settings that change where or when a model is trained, but not what it learns.
OPERATIONAL_SETTINGS = {
    "models",
    "variants",
    "device",
    "cuda_graphs",
    "launcher",
    "checkpoint_minutes",
    "full_every_days",
}
FULL_RETRAIN_REASON = "--full-retrain asked for it"  # stored in the ledger and compared later
MAX_REJECTED = 2
LINEAGE = "lineage.json"
PARENT_FILES = *MODEL_FILES, OPTIMIZER_FILE


def training_runs(lake: Lake, *conditions: sa.ColumnElement[bool]) -> list[TrainingRun]:
    """Oldest first."""
    return sorted(lake.ledger.all(TrainingRun, *conditions), key=lambda run: run.trained_at)


def needs_training(days: list[date], name: str, live: Release | None) -> bool:
    """A backfill that ends before the live day has no newer data to train on."""
    return bool(days) and not (live and live.day > days[-1] and name in live.models)


def plan_run(lake: Lake, day: date, name: str, full: bool) -> tuple[TrainingRun, bool]:
    """The training run for the samples up to this day, and whether it has been done."""
    settings, variant = lake.settings, lake.settings.training.variant(name)
    config = settings.training.changed_by(variant).model_dump(exclude=OPERATIONAL_SETTINGS)
    inputs = digest(variant.model, config, settings.gate.model_dump(), lake.partitions["samples"][day].lineage_digest)
    earlier = training_runs(lake, TrainingRun.model == name, TrainingRun.day == day)
    for last in earlier[-1:]:
        # A full retrain also counts as that day's regular run.
        is_same = last.inputs == inputs and (not full or last.fresh_because == FULL_RETRAIN_REASON)
        # A run that a field held is tried again once the field is accepted.
        is_released = any(is_about(field, reason) for field in accepted_fields(lake) for reason in last.reasons)
        if is_same and not is_released and not Lineage.model_validate(last.lineage).what_changed(lake, day):
            return last, True
    run_id = f"{name}.{day}.{digest(inputs, len(earlier))[:8]}{'.full' if full else ''}"
    return TrainingRun(id=run_id, model=name, day=day, inputs=inputs, state="trained"), False


def train_model(lake: Lake, days: list[date], name: str, full: bool = False) -> TrainingRun:
    """Train a model on the days' samples, unless that has been done. A killed run resumes from its checkpoint."""
    settings, stage = lake.settings, StageTimer(f"train {name}")
    with exclusive(settings, f"training-{name}"):
        run, is_done = plan_run(lake, days[-1], name, full)
        if is_done:
            return run
        _abandon_earlier_runs(lake, run)
        files, live = RunFiles(settings, run.id), live_folders(settings)
        run.fresh_because = FULL_RETRAIN_REASON if full else _from_scratch_reason(lake, run, live.get(name))
        parent = None if run.fresh_because else ArtifactStore(settings).model(live[name].name, PARENT_FILES)
        lineage = Lineage.of(lake, days, _lineage(lake, parent) if parent else None)
        run.lineage = lineage.model_dump(mode="json")
        try:
            if not any(partition.rows for partition in lake.select("page_views", days)):
                raise CannotSplit("there are no page views, and a model needs unclicked impressions as negatives")
            _export_unless_resumed(lake, days, run, parent, list(live.values()))
        except CannotSplit as reason:
            run.reasons = [str(reason)]
        else:
            run.reasons = find_leaks(lake, SampleFolder.open(files.samples.folder))
            if run.reasons and name == settings.trained_models[0]:  # one alert, however many models are held
                alert(settings, f"Training is held, and the live models are unchanged: {'; '.join(run.reasons)}.")
        if run.reasons:
            run.state = "skipped"
            files.remove_samples()
            stage.done(f"skipped: {'; '.join(run.reasons)}")
        else:
            card = fit(files)
            epochs = pluralize(len(card.validation_losses) - 1, "epoch")
            start = "warm start" if parent else f"from scratch ({run.fresh_because})"
            rows = pluralize(card.rows + card.replayed_rows, "row")
            stage.done(f"{start}, {rows} in {epochs} on {card.device}; kept epoch {card.kept_epoch}")
        lake.ledger.save(run)
    return run


def discard_damaged_runs(lake: Lake) -> None:
    """Drop damaged runs that are not live yet, so they are retrained. The caller holds the gate's lock."""
    for run in training_runs(lake, TrainingRun.state.in_(["trained", "passed"])):
        files = RunFiles(lake.settings, run.id)
        if not files.has_model() or (run.state == "trained" and not files.has_samples()):
            log.warning("The files of %s are missing or damaged, so it will be trained again.", run.id)
            with lake.ledger.transaction() as session:
                session.delete(run)
            files.remove_model()
            files.remove_samples()


def live_folders(settings: Settings) -> dict[str, Path]:
    """The folders of the live models that are intact."""
    live, artifacts = live_release(settings), ArtifactStore(settings)
    folders = {name: artifacts.model(model.id) for name, model in (live.models if live else {}).items()}
    return {name: folder for name, folder in folders.items() if live and not artifacts.damaged(live, folder)}


def _from_scratch_reason(lake: Lake, run: TrainingRun, live: Path | None) -> str | None:
    """Why a warm start from the live model is unsafe, or None if it is safe."""
    if not live:
        return f"no {run.model} is live"
    settings, card = lake.settings, ModelCard.load(live)
    variant = settings.training.variant(run.model)
    if variant.model == LIGHTGBM:
        return "trees have no warm start"
    if (card.name, card.training.network) != (variant.model, settings.training.changed_by(variant).network):
        return "its network's settings have changed"
    if change := _lineage(lake, live).what_changed(lake, run.day):
        return change
    past_runs = training_runs(lake, TrainingRun.model == run.model, TrainingRun.state != "skipped")
    if sum(past.state == "rejected" and not past.fresh_because for past in past_runs[-MAX_REJECTED:]) == MAX_REJECTED:
        return f"the last {MAX_REJECTED} warm starts were rejected"
    # A rejected full retrain also resets the age, since it showed that the live model is not behind.
    age = (run.day - max([card.fresh_on, *(past.day for past in past_runs if past.fresh_because)])).days
    if age >= (settings.training.full_every_days or age + 1):
        return f"the last full training was {pluralize(age, 'day')} ago"
    return None


def _lineage(lake: Lake, model: Path) -> Lineage:
    runs = lake.ledger.all(TrainingRun, TrainingRun.id == model.name)
    return Lineage.model_validate(runs[0].lineage if runs else {})


def _export_unless_resumed(
    lake: Lake, days: list[date], run: TrainingRun, parent: Path | None, live_models: list[Path]
) -> None:
    """A killed run keeps its samples and its checkpoint, unless those samples have been corrected since."""
    files = RunFiles(lake.settings, run.id)
    samples = files.samples.folder
    if files.has_samples() and (files.open_samples().root / LINEAGE).exists():
        lineage = Lineage.model_validate_json((samples / LINEAGE).read_bytes())
        if not lineage.what_changed(lake, run.day) and (samples / "parent").exists() == bool(parent):
            run.lineage = lineage.model_dump(mode="json")
            return
    require_locks(lake.settings)
    files.remove_samples()
    files.remove_model()
    cards = [ModelCard.load(folder) for folder in live_models]
    seen = max((card.seen_until for card in cards), default=UNIX_EPOCH)
    export_samples(lake, days, samples, run.model, parent, seen, compared=cards)
    write_file(samples / LINEAGE, json.dumps(run.lineage).encode())
    require_locks(lake.settings)
    files.store_samples(lake, parent)


def _abandon_earlier_runs(lake: Lake, run: TrainingRun) -> None:
    """Clean up the model's earlier runs that were killed before validation."""
    with exclusive(lake.settings, "gate"):
        for earlier in training_runs(lake, TrainingRun.model == run.model, TrainingRun.state == "trained"):
            earlier.state, earlier.reasons = "skipped", [f"{run.id} superseded it before it was validated"]
            lake.ledger.save(earlier)
    for run_id, files in RunFiles.with_samples(lake.settings, run.model).items():
        if run_id != run.id:
            files.remove_samples()
            files.remove_model(unless_complete=True)
