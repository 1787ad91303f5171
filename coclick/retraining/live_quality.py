"""Scoring a day with the models that served it, before they learn from it."""

from datetime import date, timedelta
from itertools import takewhile
from typing import Any

from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.monitoring.alerts import alert
from coclick.monitoring.quality import describe_falls, describe_quality, stored_quality
from coclick.monitoring.shadow import compare_shadows
from coclick.online import open_store
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release
from coclick.release.state import ReleaseState
from coclick.retraining.lineage import DayFingerprint
from coclick.retraining.sample_export import export_for_scoring
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import DayQuality
from coclick.training.data.splitting import CannotSplit
from coclick.training.model_card import ModelCard, is_model_readable
from coclick.utils.digest import digest
from coclick.utils.progress import StageTimer, log
from coclick.utils.scratch import scratch_folder
from coclick.utils.times import UNIX_EPOCH

# A larger day is scored on a sample of its users. This many rows give an AUC to about 0.004.
MAX_ROWS = 100_000
# After a backfill, only the newest days are scored.
NIGHTLY_DAYS = 3


def score_new_days(lake: Lake, days: list[date]) -> None:
    """Store the quality of the days that a model served. A failure here must not hold up training."""
    with exclusive(lake.settings, "gate"):
        history = ReleaseState.read(lake.ledger, open_store(lake.settings)).history
        for day in days[-NIGHTLY_DAYS:]:
            release, stage = serving_release(history, day), StageTimer("evaluate")
            if not release or not release.models or _stored(lake, day, release):
                continue
            try:
                quality = _measure(lake, days, day, release)
            except CoclickError as error:
                log.warning("%s", error)
                continue
            lake.ledger.save(DayQuality(day, _inputs(lake, day, release), quality))
            stage.done(describe_quality(quality))
            for fall in quality["falls"] if day == days[-1] else ():
                log.warning("%s", fall)
                alert(lake.settings, fall)


def evaluate_day(lake: Lake, days: list[date], day: date) -> dict[str, Any]:
    """The night's figures, or the same computed now; and those of the shadow models' logged scores."""
    if day not in days:
        raise CoclickError(f"{day} has no samples. The built days are {days[0]} to {days[-1]}.")
    release = serving_release(ReleaseState.read(lake.ledger, open_store(lake.settings)).history, day)
    quality = _stored(lake, day, release) or _measure(lake, days, day, release)
    return quality | {"shadow": compare_shadows(lake, day)}


def serving_release(history: list[Release], day: date) -> Release | None:
    """The last release before any that had the day's own data."""
    return next(reversed([*takewhile(lambda release: release.day < day, history)]), None)


def _inputs(lake: Lake, day: date, release: Release | None) -> str:
    """A day is scored again when its logs are corrected, and not for late events."""
    return digest(DayFingerprint.of(lake, day).digest, release and release.id)


def _stored(lake: Lake, day: date, release: Release | None) -> dict[str, Any] | None:
    records = lake.ledger.all(DayQuality, DayQuality.day == day, DayQuality.inputs == _inputs(lake, day, release))
    return records[0].figures if records else None


def _measure(lake: Lake, days: list[date], day: date, release: Release | None) -> dict[str, Any]:
    from coclick.training.evaluation.quality import measure_quality  # torch takes seconds to import

    settings, artifacts = lake.settings, ArtifactStore(lake.settings)
    folders = {name: artifacts.model(model.id) for name, model in (release.models if release else {}).items()}
    for folder in (folder for folder in folders.values() if not is_model_readable(folder)):
        raise CoclickError(f"{day} cannot be scored, since {folder.name} served it and has been removed or damaged.")
    seen = max((ModelCard.load(folder).seen_until for folder in folders.values()), default=UNIX_EPOCH)
    answering = release.choose_model(settings.serving.model) if release else ITEM_CTR
    with scratch_folder(settings.home) as root:
        try:
            samples = export_for_scoring(
                lake, days[: days.index(day) + 1], root / "samples", settings.start_of(day), MAX_ROWS, seen
            )
        except CannotSplit as reason:
            raise CoclickError(f"{day} cannot be scored: {reason}.") from None
        quality = {"day": str(day), "release": release and release.id, **measure_quality(samples, folders, answering)}
    earlier = stored_quality(lake, until=day - timedelta(days=1))
    return quality | {"falls": describe_falls(quality, earlier, settings)}
