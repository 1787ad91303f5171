"""One release, opened for reading."""

import logging
import threading
import time
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from coclick.errors import BadRequest, CoclickError, Unavailable
from coclick.model_inputs import ITEM_CTR
from coclick.release.artifact_store import ArtifactStore
from coclick.release.counter_file import read_counters
from coclick.release.item_file import read_items
from coclick.release.manifest import Release, ReleaseSettings, counters_file, items_file, live_release, model_folder
from coclick.serving.counters import Counters
from coclick.serving.item_index import ItemIndex
from coclick.serving.new_items import NewItems
from coclick.serving.responses import Lookup, Profile, ReleaseInfo
from coclick.serving.retriever import Retriever
from coclick.settings import Settings
from coclick.spec.feature_views import VIEWS, shared_counters, views_on

if TYPE_CHECKING:
    from coclick.serving.ranker import Ranker

log = logging.getLogger("coclick")

# A model that fails to load is retried after this long.
RETRY_SECONDS = 10


class LoadedRelease:
    def __init__(self, settings: Settings, release: Release, pointer: bytes, old: LoadedRelease | None) -> None:
        self.settings, self.release, self.pointer, self._artifacts = settings, release, pointer, ArtifactStore(settings)
        self.release_settings = release.settings or ReleaseSettings.of(settings)
        timezone = self.release_settings.timezone
        self.day_end = datetime.combine(release.day + timedelta(days=1), datetime.min.time(), timezone).timestamp()
        self.user_views = views_on("user_features", release.features)
        self._rankers: dict[str, Ranker] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        self._loading = threading.Lock()
        self._table: pa.Table
        self._counter_tables: dict[str, pa.Table] = {}
        self._artifacts.get(release)
        # A promotion changes neither the features nor the other models, so they are reused.
        if old and (old.release.generation, old.release.erasures) == (release.generation, release.erasures):
            ids = (model.id for model in release.models.values())
            kept = {model for model in ids if release.is_exported(model) == old.release.is_exported(model)}
            self._rankers = {model: ranker for model, ranker in old._rankers.copy().items() if model in kept}
            self._table, self.items, self.counters = old._table, old.items, old.counters
        else:
            self._table = read_items(self._artifacts.require(release, items_file(settings, release.generation)))
            if shared_counters(release.features):
                path = counters_file(settings, release.generation)
                self._counter_tables = read_counters(self._artifacts.require(release, path))

    @cached_property
    def items(self) -> ItemIndex:
        return ItemIndex(self._table, self.release.features)

    @cached_property
    def counters(self) -> Counters:
        return Counters(self.release.features, self._counter_tables, self.items)

    @cached_property
    def retriever(self) -> Retriever:
        return Retriever(self.items, self.release.graph_share)

    def warm(self) -> list[str]:
        """Load everything that a first request would wait for. Returns the error of each model that fails to load."""
        self.items.warm()
        self.counters.read({}, {}, [], NewItems())
        failures = []
        for name in self.release.models:
            try:
                self.ranker(name).warm()
            except Unavailable as error:
                failures.append(str(error))
        return failures

    def info(self) -> ReleaseInfo:
        return ReleaseInfo(self.release.id, str(self.release.day), round(time.time() - self.day_end, 3))

    def lookup(
        self, user: dict[str, Any], item_ids: list[str], request_keys: dict[str, str], new_items: NewItems
    ) -> Lookup:
        first_hop = self.items.neighbors(user["history"])
        lookup = Lookup(
            release=self.info(),
            user=Profile.of(user["user_id"], *map(user.get, VIEWS["user_profile"].features)),
            history=user["history"],
            history_times=user["history_times"],
            context=user["context"],
            items=self.items.profiles(item_ids),
            neighbors=self.items.neighbors(chain(first_hop, item_ids, *first_hop.values())),
        )
        for profile in lookup.items if new_items else ():
            if row := new_items.get(profile.id):
                profile.attributes = row["item_categories"] | row["item_numbers"]
                for feature in self.items.features:
                    profile.add(feature, row.get(feature.column))
        if self.release.features:
            counters = self.counters.read(user, request_keys, item_ids, new_items)
            rows = {
                each.column: counters[each.column][0 if each.entity == "request" else ...].tolist()
                for each in self.counters.features
            }
            lookup.add(self.release.features, user | rows)
        return lookup

    def choose_model(self, name: str | None, preferred: str | None) -> tuple[str, bool]:
        """The named model, else the preferred one, else the best; and whether a damaged one was skipped."""
        release = self.release
        if name and not release.has_model(name):
            available = ", ".join([*release.models, ITEM_CTR])
            raise BadRequest(f"Release {release.id} has no model {name[:50]!r}. Its models: {available}.")
        if name:
            return name, False
        first = release.choose_model(preferred)
        return next((model, model != first) for model in (first, *release.ranked_models) if self._can_serve(model))

    def ranker(self, name: str) -> Ranker:
        model = self.release.models[name].id
        if model not in self._rankers:
            with self._loading:
                self._load(model)
        return self._rankers[model]

    def _load(self, model: str) -> None:
        from coclick.serving.ranker import Ranker  # lookups alone need not load ONNX Runtime

        failed_at, reason = self._failures.get(model, (-RETRY_SECONDS, ""))
        if model in self._rankers:
            return
        if time.monotonic() - failed_at >= RETRY_SECONDS:
            try:
                folder = self._artifacts.require(self.release, model_folder(self.settings, model))
                self._rankers[model] = Ranker(
                    folder, self.items, self.release.features, self.release.is_exported(model)
                )
                return
            except (CoclickError, OSError) as error:
                if str(error) != reason:
                    log.warning("%s", reason := str(error))
                self._failures[model] = time.monotonic(), reason
        raise Unavailable(reason)

    def _can_serve(self, name: str) -> bool:
        if name != ITEM_CTR:
            try:
                self.ranker(name)
            except Unavailable:
                return False
        return True


def open_live_release(settings: Settings) -> LoadedRelease:
    """For one job. A client follows new releases instead."""
    if not (release := live_release(settings)):
        raise Unavailable("No release is live yet. `coclick run` publishes one.")
    return LoadedRelease(settings, release, b"", None)
