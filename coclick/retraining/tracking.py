"""Logging a validated training run to MLflow, if MLFLOW_TRACKING_URI is set."""

import os
from pathlib import Path

from coclick.storage.records import TrainingRun
from coclick.training.model_card import ModelCard
from coclick.utils.progress import log


def track_run(run: TrainingRun, model: Path) -> None:
    """The ledger has the run already, so a tracking server outage must not block the model."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        return
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    try:
        _log(run, model)
    except Exception as error:
        log.warning("%s was not logged to MLflow: %s", run.id, error)


def _log(run: TrainingRun, model: Path) -> None:
    import mlflow

    card = ModelCard.load(model)
    if not os.environ.keys() & {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"}:
        mlflow.set_experiment("coclick")
    tags = {"model": run.model, "day": str(run.day), "verdict": run.state, "reasons": "; ".join(run.reasons)}
    with mlflow.start_run(run_name=run.id, tags=tags):
        mlflow.log_params(card.training.model_dump(exclude={"network", "launcher", "variants"}))
        mlflow.log_params({f"network.{name}": value for name, value in card.training.network})
        mlflow.log_params({f"features.{name}": value for name, value in card.features})
        for epoch, loss in enumerate(card.validation_losses):
            if loss is not None:
                mlflow.log_metric("validation_loss", loss, step=epoch)
        for role in ("new", "live", "baseline"):
            measured = run.metrics.get("slices", {}).get("all", {}).get(role, {})
            mlflow.log_metrics({f"{role}.{name}": score["value"] for name, score in measured.items() if score})
        for outcome, results in run.metrics.get("outcomes", {}).items():
            measured = results.get("new", {})
            mlflow.log_metrics({f"{outcome}.{name}": score["value"] for name, score in measured.items() if score})
        mlflow.log_dict(run.metrics, "gate.json")
        mlflow.log_artifacts(str(model), "model")
