"""One release, opened for reading."""

import threading
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from coclick.errors import CoclickError
from coclick.online.layout import Release, items_file, model_folder
from coclick.serving.answers import ReleaseInfo
from coclick.settings import Settings
from coclick.training.columns import Index, whole

if TYPE_CHECKING:
    from coclick.serving.ranker import Ranker


class Edition:
    def __init__(self, settings: Settings, release: Release) -> None:
        self.settings, self.release = settings, release
        path = items_file(settings, release.generation)
        try:
            self.items = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        except OSError as error:
            raise CoclickError(f"Release {release.id} cannot be opened: {error}.") from None
        self.index = Index(whole(self.items["item_id"]))
        self._rankers: dict[str, Ranker] = {}
        self._loading = threading.Lock()

    def info(self) -> ReleaseInfo:
        age = datetime.now(UTC) - self.settings.end_of(self.release.day)
        return ReleaseInfo(self.release.id, str(self.release.day), round(age.total_seconds(), 3))

    def item_rows(self, ids: list[str], columns: list[str]) -> list[dict[str, Any]]:
        """Those columns of each item; all None for an unknown one."""
        places = self.index.find(pa.array(ids, pa.string()))
        return self.items.select(columns).take(pa.array(places, mask=places < 0)).to_pylist()

    def ranker(self, name: str | None) -> "Ranker":
        """The model named, else serving.model, else the live one with the best holdout loss."""
        models = self.release.models
        if not models:
            raise CoclickError(f"Release {self.release.id} has no model yet. `coclick status` says why.")
        name = name or self.settings.serving.model or min(models, key=lambda name: models[name].log_loss)
        if name not in models:
            raise CoclickError(f"Release {self.release.id} has no model {name!r}. Its models: {', '.join(models)}.")
        with self._loading:
            if name not in self._rankers:
                from coclick.serving.ranker import Ranker  # lookups alone need no torch

                self._rankers[name] = Ranker(model_folder(self.settings, models[name].id), self.items)
            return self._rankers[name]
