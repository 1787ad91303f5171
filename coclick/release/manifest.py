"""A release's manifest, and the pointer in the online store that says which one is live."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import BaseModel

from coclick.errors import Unavailable
from coclick.graph.next_clicks import DEFAULT_GRAPH_SHARE
from coclick.model_inputs import ITEM_CTR
from coclick.online import open_store
from coclick.online.base import POINTER_KEY, OnlineStore, Rows
from coclick.online.feast_encoding import decode, encode_values
from coclick.settings import Settings
from coclick.spec.features import Feature, OutcomeSpec
from coclick.training.model_card import MODEL_GRAPH
from coclick.utils.checksums import Checksum


class LiveModel(BaseModel, frozen=True):
    id: str
    log_loss: float  # on the newest holdout that it was evaluated on
    outranked: bool = False  # whether another live model ranked clearly better there
    on_request: bool = False  # a shadow model or an A/B test's variant, which is the default only if promoted


class ReleaseSettings(BaseModel, frozen=True):
    """The settings that affect a response. A serving host reads them from the release, not from its own file."""

    timezone: ZoneInfo
    freshness: str
    history: int
    page_context: int
    attribution_minutes: int
    max_user_clicks: int
    features: list[Feature] = []  # the declared ones, which its generation has
    outcomes: list[OutcomeSpec] = []
    objective: dict[str, float] = {}

    @classmethod
    def of(cls, settings: Settings, features: Sequence[Feature] = (), outcomes: Sequence[OutcomeSpec] = ()) -> Self:
        """`features` and `outcomes` come from the catalog, which a serving host cannot import."""
        return cls(
            timezone=settings.timezone,
            max_user_clicks=settings.logs.max_user_clicks,
            features=list(features),
            outcomes=list(outcomes),
            objective=settings.serving.objective,
            **settings.features.model_dump(include=set(cls.model_fields)),
        )


class Release(BaseModel, frozen=True):
    """One generation of features and the models that go with it."""

    id: str
    day: date
    generation: str
    models: dict[str, LiveModel]
    released_at: datetime
    # A release from before ledger 0006 lacks these two until the next run.
    settings: ReleaseSettings | None = None
    files: dict[str, Checksum] = {}  # by their paths below releases/
    graph_share: float = DEFAULT_GRAPH_SHARE  # how far recommendations follow the graph, and not popularity
    promoted: str | None = None  # the model that `coclick promote` made the default
    # The previous generation.
    previous: str | None = None
    # The generations that stay complete in the store while this release is live.
    kept: list[str] = []
    # Incremented when a user is erased from the saved models, so that servers reload them.
    erasures: int = 0
    # If it is a rollback: the release that it restores.
    restores: str | None = None
    # The releases that have been rolled back, and the digests of their features, which are not published again.
    withdrawn: dict[str, str] = {}

    @property
    def features(self) -> list[Feature]:
        return self.settings.features if self.settings else []

    @property
    def ranked_models(self) -> list[str]:
        """Those that may be the default, best first."""
        keys = {name: (each.outranked, each.log_loss) for name, each in self.models.items() if not each.on_request}
        promoted = [self.promoted] if self.promoted and self.has_model(self.promoted) else []
        return [*promoted, *sorted(keys, key=keys.__getitem__), ITEM_CTR]

    @property
    def best_model(self) -> str:
        return self.ranked_models[0]

    def choose_model(self, preferred: str | None) -> str:
        """The gate may have retired the model that the settings prefer, and requests must still be answered."""
        return preferred if preferred and self.has_model(preferred) else self.best_model

    def is_exported(self, model_id: str) -> bool:
        return f"models/{model_id}/{MODEL_GRAPH}" in self.files

    def has_model(self, name: str) -> bool:
        return name in self.models or name == ITEM_CTR


def parse_pointer(pointer: bytes | None) -> Release | None:
    return Release.model_validate_json(decode(pointer)) if pointer else None


def live_release(settings: Settings) -> Release | None:
    return parse_pointer(open_store(settings).pointer())


def move_pointer(store: OnlineStore, release: Release, rows: int, confirm: Callable[[], None] = lambda: None) -> None:
    """Make the release live, provided that the store still has this many rows of its generation."""
    texts = {"generation": release.generation, "manifest": release.model_dump_json()}
    values = {name: encode_values(pa.array([text])) for name, text in texts.items()}
    pointer = Rows(pa.array([POINTER_KEY]), {"release": values})
    if not store.features.write_pointer(pointer, release.generation, rows, confirm):
        raise Unavailable(
            f"The online store {store.name} lost rows of {release.generation}, so it was not made live. "
            "`coclick run` publishes it again."
        )


def items_file(settings: Settings, generation: str) -> Path:
    """A generation's item features as one Arrow file, which servers hold in memory."""
    return settings.releases_path / "generations" / f"{generation}.arrow"


def counters_file(settings: Settings, generation: str) -> Path:
    """Likewise its counters that are not by user, if it has any."""
    return settings.releases_path / "generations" / f"{generation}.counters.arrow"


def model_folder(settings: Settings, model_id: str) -> Path:
    return settings.releases_path / "models" / model_id
