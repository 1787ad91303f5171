"""The health check: load the live release as a server would, and rank with each model."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.monitoring.live_models import unsent_fields
from coclick.monitoring.summary import parity_failure
from coclick.release.manifest import Release
from coclick.serving.client import Client
from coclick.settings import Settings
from coclick.settings.serving import Serving


def problems(settings: Settings, status: dict[str, Any]) -> list[str]:
    """Every problem with the home, without duplicates."""
    messages = [status[key] for key in ("blocked", "damaged", "stale")]
    if status["release"]:
        release = Release.model_validate(status["release"])
        messages += [*_serving_problems(settings, release), _model_problem(settings, release, status)]
        messages += [parity_failure(row, settings) for row in status["parity"][-2:] if row["day"] >= str(release.day)]
        if (quality := status["quality"]) and quality["day"] >= str(release.day):
            messages += quality["falls"]
    return [problem for problem in dict.fromkeys(messages) if problem]


def prometheus(status: dict[str, Any], messages: list[str]) -> str:
    """Metrics in the text format that node_exporter's textfile collector reads."""
    model_ages = dict(status["ages"])
    features_age = model_ages.pop("features", None)
    gauges: dict[tuple[str, str], dict[str, Any]] = {
        ("ok", "Whether `coclick status --check` passes"): {"": not messages},
        ("problems", "How many problems it finds"): {"": len(messages)},
        ("blocked", "Whether a day or the store is blocked"): {"": bool(status["blocked"])},
        ("features_age_seconds", "Time since the end of the live features' day"): {"": features_age},
        ("model_age_seconds", "Time since the end of a live model's last training day"): {
            f'{{model="{name}"}}': age for name, age in model_ages.items()
        },
        ("answering", "The model that answers"): {f'{{model="{status["answering"]}"}}': status["answering"] and 1},
        ("checked_timestamp_seconds", "When this was written"): {"": time.time()},
    }
    lines = []
    for (name, help_text), values in gauges.items():
        lines += [f"# HELP coclick_{name} {help_text}.", f"# TYPE coclick_{name} gauge"]
        lines += [f"coclick_{name}{labels} {int(value)}" for labels, value in values.items() if value is not None]
    return "\n".join(lines)


def _serving_problems(settings: Settings, release: Release) -> Iterator[str]:
    client = Client(settings.model_copy(update={"serving": Serving(parity_sample=0)}))
    for model in [ITEM_CTR, *release.models]:
        try:
            items = client.some_items()
            client.lookup("a user", items)
            if not all(map(math.isfinite, client.rank("a user", items, model=model).scores)):
                yield f"{model} returns NaN or infinite scores. Run `coclick run --full-retrain`."
        except CoclickError as error:
            yield str(error)
    try:
        yield from unsent_fields(settings, release)
    except CoclickError as error:
        yield str(error)


def _model_problem(settings: Settings, release: Release, status: dict[str, Any]) -> str | None:
    has_page_views = any(day["page_views"] for day in status["days"])
    if not settings.training.models or not has_page_views or settings.serving.model == ITEM_CTR:
        return None
    if (model := status["answering"]) == ITEM_CTR:
        return "No model is live, so item CTR answers. `coclick status` gives the gate's reasons."
    lag = timedelta(seconds=status["ages"].get(model, 0) - status["ages"]["features"])
    if lag > timedelta(days=settings.checks.stale_model_days):
        return (
            f"{model} answers, and is {lag.days} days older than the features (checks.stale_model_days). "
            "`coclick status` gives the gate's reasons."
        )
    return None
