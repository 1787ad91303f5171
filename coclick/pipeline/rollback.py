"""Moving the pointer back. What was rolled back is remembered, so that no run releases it again."""

from typing import Any

from coclick.errors import CoclickError
from coclick.online import open_store
from coclick.online.layout import Release
from coclick.online.shelf import Shelf
from coclick.pipeline.releasing import go_live, past_releases, standing
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Generation, TrainingRun

MOST_WITHDRAWN = 50


def rollback(settings: Settings, release_id: str | None = None) -> Release:
    """Restore the release named, or else the last one before the live features."""
    store = open_store(settings)
    with exclusive(settings, "release"):
        lake = Lake(settings)
        live, _ = standing(lake, store)
        if not live:
            raise CoclickError(f"No release is live in {store.name}, so there is none to roll back.")
        releases = past_releases(lake)
        whole = [release for release in releases if release.id != live.id and is_whole(lake, release, live)]
        target = next((each for each in whole if each.id == release_id), None) if release_id else default(live, whole)
        if not target:
            wanted = f"Release {release_id} is not one that" if release_id else "There is no earlier release that"
            raise CoclickError(f"{wanted} can be restored. `coclick releases` lists those that can.")

        inputs = {generation.id: generation.inputs for generation in lake.ledger.all(Generation)}
        undone = {
            release.id: inputs.get(release.generation, "") if release.generation != target.generation else ""
            for release in releases
            if release.released_at > target.released_at or release.id == live.id
        }
        withdrawn = [
            (release, each)
            for release, each in (live.withdrawn | undone).items()
            if release != target.id and each != inputs[target.generation]
        ]
        # A model that is waiting to be promoted learned from what is being rolled back.
        for run in lake.ledger.all(TrainingRun):
            if run.state == "passed":
                run.state, run.reasons = "rejected", ["a rollback came before its promotion"]
            elif not run.decision:
                continue
            run.decision = {}
            lake.ledger.save(run)
        restored: dict[str, Any] = target.model_dump(include={"day", "generation"}) | {"models": target.models}
        previous = target.previous if target.previous in inputs else None
        restored |= {"previous": previous, "restores": target.id, "withdrawn": dict(withdrawn[-MOST_WITHDRAWN:])}
        return go_live(lake, store, live, **restored)


def default(live: Release, whole: list[Release]) -> Release | None:
    """The features before the live ones, with the models that they ended with. Failing that, the models before."""
    sound = [release for release in whole if release.id not in live.withdrawn and release.id != live.restores]
    earlier = [each for each in sound if each.generation != live.generation and each.day <= live.day]
    same = [each for each in sound if each.generation == live.generation and each.models not in (live.models, {})]
    return next(reversed(earlier or same), None)


def is_whole(lake: Lake, release: Release, live: Release) -> bool:
    """Whether its features are still in the live store, and its models still there."""
    shelf, is_kept = Shelf(lake.settings), lake.ledger.all(Generation, Generation.id == release.generation)
    return bool(is_kept) and release.era == live.era and all(map(shelf.files_of, shelf.parts(release)))


def describe_releases(settings: Settings) -> list[dict[str, Any]]:
    """Oldest first."""
    lake, live = Lake(settings), open_store(settings).live_release()

    def state(release: Release) -> str:
        if live and release.id == live.id:
            return "live"
        kept = "can be restored" if live and is_whole(lake, release, live) else "removed"
        return f"rolled back, {kept}" if live and release.id in live.withdrawn else kept

    return [
        release.model_dump(include={"id", "day", "generation", "released_at", "restores"})
        | {"models": [model.id for model in release.models.values()], "state": state(release)}
        for release in past_releases(lake)
    ]
