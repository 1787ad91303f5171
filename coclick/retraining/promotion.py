"""Putting trained models through the gate, and releasing those that pass."""

from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.monitoring.alerts import alert
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manager import manage_releases
from coclick.release.manifest import LiveModel, Release, live_release
from coclick.retraining.run_files import RunFiles
from coclick.retraining.runs import discard_damaged_runs, live_folders, training_runs
from coclick.retraining.tracking import track_run
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import TrainingRun
from coclick.training.model_card import ONNX_FILES
from coclick.utils.progress import StageTimer, log


def validate_models(lake: Lake) -> None:
    """Evaluate every newly trained model against the live ones, on a shared holdout."""
    settings, stage = lake.settings, StageTimer("validate")
    with exclusive(settings, "gate"):
        discard_damaged_runs(lake)
        runs = training_runs(lake, TrainingRun.state.in_(["trained", "passed"]))
        if not (trained := {run.model: run for run in runs if run.state == "trained"}):
            return
        from coclick.training.evaluation.gate import evaluate_models  # torch takes seconds to import

        artifacts, files = ArtifactStore(settings), {run.id: RunFiles(settings, run.id) for run in trained.values()}
        # A model that has passed but is not promoted yet counts as live.
        live = live_folders(settings) | {run.model: artifacts.model(run.id) for run in runs if run.state == "passed"}
        new = {name: artifacts.model(run.id) for name, run in trained.items()}
        splits = {
            run_id: each.open_samples(with_days=False, with_parent=False).manifest.split
            for run_id, each in files.items()
        }
        newest = files[max(splits, key=lambda run_id: splits[run_id].holdout.start)].open_samples(with_parent=False)
        ids = {name: folder.name for name, folder in live.items()}
        # A model that never was the default needs no successor, so it is no rival once the settings drop it.
        dropped = _dropped_models(settings, release) if (release := live_release(settings)) else {}
        live = {name: folder for name, folder in live.items() if folder.name not in dropped}
        decision = evaluate_models(
            newest, new, live, settings.gate, settings.trained_models, settings.on_request_models
        )

        retired = {ids[name]: reason for name, reason in decision.retired.items()}
        for name, verdict in decision.verdicts.items():
            run = trained[name]
            run.state = "passed" if verdict.passed else "rejected"
            run.reasons, run.metrics = verdict.reasons, verdict.metrics
            ids |= {name: run.id} if verdict.passed else {}
        standings = {ids[name]: standing for name, standing in decision.standings.items()}
        list(trained.values())[-1].decision = {"standings": standings, "retired": retired}
        lake.ledger.save(*trained.values())
        for each in files.values():
            each.remove_samples()
    for name, run in trained.items():
        track_run(run, new[name])
        stage.done(f"{name} {run.state}: {'; '.join(run.reasons)}")
        if run.state == "rejected":
            alert(settings, f"{run.id} was rejected, so the live models are unchanged: {'; '.join(run.reasons)}.")


def promote_models(lake: Lake) -> Release | None:
    """Release the models that passed the gate, retire those that it ruled out, and make the best one the default."""
    settings, stage = lake.settings, StageTimer("promote")
    with exclusive(settings, "gate"), manage_releases(settings, lake) as releases:
        discard_damaged_runs(lake)
        live = releases.state().live
        runs = [run for run in training_runs(lake) if run.state == "passed" or run.decision]
        if not live:
            return live
        passed, models = [run for run in runs if run.state == "passed"], dict(live.models)
        for run in passed:
            models[run.model] = LiveModel(id=run.id, log_loss=run.measured("new", "log_loss"))
        retired = {model: reason for run in runs for model, reason in run.decision.get("retired", {}).items()}
        retired |= _dropped_models(settings, live)
        # Losses are only comparable on the same holdout, and the latest decision scored every model on one.
        standings = {model: rank for run in runs for model, rank in run.decision.get("standings", {}).items()}
        for name, model in list(models.items()):
            if model.id in retired:
                del models[name]
                log.warning("%s no longer answers: %s.", model.id, retired[model.id])
            else:
                log_loss, outranked = standings.get(model.id) or (model.log_loss, model.outranked)
                on_request = name in settings.on_request_models if name in settings.trained_models else model.on_request
                models[name] = LiveModel(id=model.id, log_loss=log_loss, outranked=outranked, on_request=on_request)

        promoted = live.promoted if live.promoted in (*models, ITEM_CTR) else None
        planned = live.model_copy(update={"models": models, "promoted": promoted})
        is_changed = passed or _roles(planned) != _roles(live)
        exported = [_export(releases.artifacts, each.id) for each in models.values() if not live.is_exported(each.id)]
        release = releases.promote(models, promoted=promoted) if is_changed or any(exported) else live
        for run in runs:
            run.state, run.decision = "promoted" if run in passed else run.state, {}
        retired_runs = training_runs(lake, TrainingRun.id.in_(retired))
        for run in retired_runs:
            run.state, run.reasons, run.decision = "retired", [retired[run.id]], {}
        lake.ledger.save(*runs, *retired_runs)
    for run in retired_runs:
        if run.model in (*settings.trained_models, live.promoted):
            alert(settings, f"{run.id} was retired, and {release.best_model} answers: {run.reasons[0]}.")
    if is_changed:
        prefix = f"{' and '.join(run.model for run in passed)} went live; " if passed else ""
        stage.done(f"{prefix}{release.best_model} answers in release {release.id}")
    return release


def promote_by_hand(lake: Lake, name: str | None, force: bool = False) -> Release:
    """Make a live model the default until it is retired. None leaves the choice to the gate again."""
    settings = lake.settings
    with exclusive(settings, "gate"):
        runs = training_runs(lake, TrainingRun.model == name, TrainingRun.state != "skipped")
        rejected = next((run for run in runs[-1:] if run.state == "rejected"), None)
        is_usable = rejected and rejected.measured("new", "log_loss") and RunFiles(settings, rejected.id).has_model()
        if force and rejected:
            if not is_usable:
                raise CoclickError(f"{rejected.id} cannot go live, since it was not scored or its files are gone.")
            rejected.state, rejected.reasons = "passed", ["it was promoted with --force", *rejected.reasons]
            lake.ledger.save(rejected)
    promote_models(lake)
    with exclusive(settings, "gate"), manage_releases(settings, lake) as releases:
        if not (live := releases.state().live):
            raise CoclickError("No release is live yet. `coclick run` publishes one.")
        if name and not live.has_model(name):
            if rejected:
                advice = " --force promotes it anyway." if is_usable else ""
                raise CoclickError(f"The gate rejected {rejected.id}: {'; '.join(rejected.reasons)}.{advice}")
            raise CoclickError(
                f"{name[:50]!r} is not live. Choose from {', '.join([*live.models, ITEM_CTR])}, "
                "or add it to serving.shadow and run `coclick run`."
            )
        return live if live.promoted == name else releases.promote(live.models, promoted=name)


def _dropped_models(settings: Settings, live: Release) -> dict[str, str]:
    """By id: the on-request models that no setting names any more, with the reason to retire them."""
    return {
        model.id: "no setting names it any more"
        for name, model in live.models.items()
        if model.on_request and name not in (*settings.trained_models, live.promoted)
    }


def _roles(release: Release) -> tuple[str, dict[str, bool]]:
    return release.best_model, {name: model.on_request for name, model in release.models.items()}


def _export(artifacts: ArtifactStore, model_id: str) -> bool:
    """A user's own network may not be exportable. It still goes live, and servers then need PyTorch."""
    from coclick.training.export import export_model

    try:
        export_model(folder := artifacts.model(model_id))
    except CoclickError as error:
        log.warning("%s Only servers that have PyTorch can rank with %s.", error, model_id)
        return False
    artifacts.upload(path for path in map(folder.joinpath, ONNX_FILES) if path.exists())
    return True
