"""One release, opened for reading."""

import threading
import time
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from coclick.errors import BadRequest, Unavailable
from coclick.model_inputs import ITEM_CTR
from coclick.online.items import read_items
from coclick.online.layout import VIEWS, Release, items_file, model_folder
from coclick.online.shelf import Shelf
from coclick.serving.answers import Lookup, Profile, ReleaseInfo
from coclick.serving.items import Items
from coclick.settings import Settings

if TYPE_CHECKING:
    from coclick.serving.ranker import Ranker


class Edition:
    def __init__(self, settings: Settings, release: Release, pointer: bytes, before: "Edition | None") -> None:
        self.settings, self.release, self.pointer = settings, release, pointer
        self.day_end = settings.end_of(release.day).timestamp()
        Shelf(settings).get(release)
        try:
            self._table = read_items(items_file(settings, release.generation))
        except OSError as error:
            raise Unavailable(f"Release {release.id} cannot be opened: {error}.") from None
        self._rankers: dict[str, Ranker] = {}
        self._loading = threading.Lock()
        # A model's promotion leaves the features, and the other models, as they were.
        if before and before.release.generation == release.generation:
            kept = {model.id for model in release.models.values() if release.erasures == before.release.erasures}
            self._rankers = {model: ranker for model, ranker in before._rankers.copy().items() if model in kept}
            self.items = before.items

    @cached_property
    def items(self) -> Items:
        return Items(self._table)

    def warm(self) -> None:
        """Do now all that a first request would wait for."""
        self.items.warm()
        for name in self.release.models if can_rank() else ():
            self.ranker(name).warm()

    def info(self) -> ReleaseInfo:
        return ReleaseInfo(self.release.id, str(self.release.day), round(time.time() - self.day_end, 3))

    def lookup(self, user: dict[str, Any], asked: list[str]) -> Lookup:
        first_hop = self.items.neighbors(user["history"])
        return Lookup(
            release=self.info(),
            user=Profile.of(user["user_id"], *map(user.get, VIEWS["user_profile"].features)),
            history=user["history"],
            history_times=user["history_times"],
            context=user["context"],
            items=self.items.profiles(asked),
            neighbors=self.items.neighbors(chain(first_hop, asked, *first_hop.values())),
        )

    def choose_model(self, name: str | None) -> str:
        """The model named, else serving.model while that is live, else the best one."""
        release = self.release
        if name and not release.has_model(name):
            known = ", ".join([*release.models, ITEM_CTR])
            raise BadRequest(f"Release {release.id} has no model {name[:50]!r}. Its models: {known}.")
        return name or release.choose_model(self.settings.serving.model)

    def item_ctrs(self, asked: list[str]) -> list[float]:
        return [self._overall_ctr if item.ctr is None else item.ctr for item in self.items.profiles(asked)]

    @cached_property
    def _overall_ctr(self) -> float:
        """Zero where no page views are logged."""
        clicks, impressions = (pc.sum(self._table[f"item_{name}"]).as_py() for name in ("clicks", "impressions"))
        return clicks / impressions if impressions else 0.0

    def ranker(self, name: str) -> "Ranker":
        model = self.release.models[name].id
        if not can_rank():
            raise Unavailable(f'Ranking with {name} needs the training extra: pip install ".[training]"')
        if model not in self._rankers:
            from coclick.serving.ranker import Ranker  # lookups alone need no torch

            with self._loading:
                if model not in self._rankers:
                    self._rankers[model] = Ranker(model_folder(self.settings, model), self._table)
        return self._rankers[model]


@cache
def can_rank() -> bool:
    return all(map(find_spec, ("torch", "safetensors")))
