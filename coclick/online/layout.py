"""The feature views, and a release as readers find it. Nothing here imports Feast."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from pydantic import BaseModel

from coclick.model_inputs import ITEM_CTR
from coclick.settings import Settings

PROJECT = "coclick"
LIVE = {"channel": "live"}


@dataclass(frozen=True)
class View:
    table: str
    keys: tuple[str, ...]
    features: tuple[str, ...]
    description: str


def _profile(entity: str) -> View:
    features = tuple(f"{entity}_{name}" for name in ("impressions", "clicks", "ctr", "categories", "numbers"))
    return View(f"{entity}_features", ("generation", f"{entity}_id"), features, "Statistics and attributes")


VIEWS = {
    "user_behaviour": View(
        "user_features",
        ("generation", "user_id"),
        ("history", "history_times", "context"),
        "The latest clicks, newest first, their times in epoch milliseconds, and the items around each",
    ),
    "user_profile": _profile("user"),
    "item_neighbors": View(
        "item_features",
        ("generation", "item_id"),
        ("neighbors", "neighbor_weights"),
        "The items most often clicked with this one",
    ),
    "item_profile": _profile("item"),
    "release": View("release", tuple(LIVE), ("generation", "manifest"), "The pointer: one row, with channel = live"),
}


class LiveModel(BaseModel, frozen=True):
    id: str
    log_loss: float  # on the newest holdout that it was judged on
    outranked: bool = False  # whether another live model ranked clearly better there


class Release(BaseModel, frozen=True):
    """One generation of features and the models that go with it."""

    id: str
    day: date
    generation: str
    models: dict[str, LiveModel]
    released_at: datetime
    # The generation that a rollback would restore.
    previous: str | None = None
    # The generations that are in the store, whole, for as long as this release is live.
    kept: list[str] = []
    # Goes up when a store is found new or emptied. The generations of earlier eras are not in it.
    era: int = 0
    # Goes up when a user is erased from the saved models, so that servers load them again.
    erasures: int = 0
    # If it is a rollback: the release that it restores.
    restores: str | None = None
    # The releases that have been rolled back, and the inputs of their generations, which are not published again.
    withdrawn: dict[str, str] = {}

    @property
    def best_model(self) -> str:
        standings = {name: (model.outranked, model.log_loss) for name, model in self.models.items()}
        return min(standings, key=standings.__getitem__, default=ITEM_CTR)

    def choose_model(self, preferred: str | None) -> str:
        """The gate may have retired the model that the settings prefer, and requests must still be answered."""
        return preferred if preferred and self.has_model(preferred) else self.best_model

    def has_model(self, name: str) -> bool:
        return name in self.models or name == ITEM_CTR


def items_file(settings: Settings, generation: str) -> Path:
    """A generation's item features as one Arrow file, which servers map into memory."""
    return settings.releases_path / "generations" / f"{generation}.arrow"


def model_folder(settings: Settings, model_id: str) -> Path:
    return settings.releases_path / "models" / model_id


def value_schema_file(settings: Settings) -> Path:
    """Feast's own description of its values, so that they can be decoded without importing it."""
    return settings.releases_path / "feast_value.pb"


def linked_features(settings: Settings) -> Path:
    """Links to the stored `user_features` of a home from before ledger 0004. They hold users' data, so they must go."""
    return settings.home / "feature_repo" / "offline"
