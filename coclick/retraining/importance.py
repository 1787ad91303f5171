"""Which inputs a live model depends on, measured on the newest pages that it has not learned."""

from datetime import date
from typing import Any

from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release, model_folder
from coclick.retraining.sample_export import export_for_scoring
from coclick.storage.lake import Lake
from coclick.training.data.splitting import CannotSplit
from coclick.utils.scratch import scratch_folder
from coclick.utils.times import UNIX_EPOCH

# They are scored again for each input.
MAX_ROWS = 20_000


def live_importance(lake: Lake, days: list[date], release: Release | None, name: str | None = None) -> dict[str, Any]:
    if not release or not release.models:
        raise CoclickError("No model is live. `coclick status` says why.")
    name = name or next(
        each for each in (release.choose_model(lake.settings.serving.model), *release.models) if each != ITEM_CTR
    )
    if name not in release.models:
        raise CoclickError(
            f"Release {release.id} has no trained model {name[:50]!r}. Choose from {', '.join(release.models)}."
        )
    from coclick.training.evaluation.holdout import Holdout  # torch takes seconds to import
    from coclick.training.evaluation.importance import importance
    from coclick.training.model import Model

    model = Model.load(
        ArtifactStore(lake.settings).require(release, model_folder(lake.settings, release.models[name].id))
    )
    with scratch_folder(lake.settings.home) as root:
        start = max(model.card.seen_until, lake.settings.start_of(days[-3:][0]))
        try:
            folder = export_for_scoring(lake, days, root / "samples", start, MAX_ROWS, UNIX_EPOCH)
        except CannotSplit as reason:
            raise CoclickError(f"The importance of {name}'s inputs cannot be measured: {reason}.") from None
        return {"model": name, **importance(Holdout(folder), model)}
