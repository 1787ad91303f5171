"""The client that ranking servers use."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import mmh3
import numpy as np
from pydantic import ValidationError

from coclick.errors import BadRequest, Unavailable
from coclick.online import open_store
from coclick.release.manifest import ReleaseSettings, parse_pointer
from coclick.serving.arguments import Id, as_ids, require_count, require_text
from coclick.serving.events import MAX_EVENTS, MAX_ITEMS, Event, Events, first_error, require_plausible
from coclick.serving.fields import Fields
from coclick.serving.live_clicks import store_events, with_live_clicks
from coclick.serving.loaded_release import LoadedRelease
from coclick.serving.new_items import NewItems, store_items
from coclick.serving.rank_request import RankRequest
from coclick.serving.release_watcher import ReleaseWatcher
from coclick.serving.request_log import RequestLogger, fingerprints
from coclick.serving.responses import Lookup, Ranking, ReleaseInfo, Similar
from coclick.serving.shadow import Shadow
from coclick.settings import Settings
from coclick.settings.serving import AbTest
from coclick.spec.features import CLICK
from coclick.utils.times import epoch_microseconds

MAX_EXPLAINED, MAX_RETRIEVED = 100, 1000
DAY_SECONDS = 86_400


class Client:
    """Reads a home's live release, and follows new ones. Thread-safe.

    The first request to see a new release waits for it to load. A `patient` client keeps serving the previous release
    until refresh() is called.
    """

    def __init__(self, home: str | Path | Settings | None = None, patient: bool = False) -> None:
        self.settings = home if isinstance(home, Settings) else Settings.for_serving(home)
        self._store = open_store(self.settings, self.settings.serving.store_timeout_seconds if patient else None)
        self._watcher, self._request_log = ReleaseWatcher(self._store, patient), RequestLogger(self._store)
        self._shadow = Shadow(self.settings.serving)

    def lookup(
        self,
        user: Id | None,
        items: Iterable[Id] = (),
        at: datetime | None = None,
        query: str | None = None,
        request: Mapping[str, Any] | None = None,
    ) -> Lookup:
        """A request's features, all from one release. `user` is None for a visitor with no id.

        `query` and `request` matter only to the counters that have them in their keys.
        """
        item_ids, fields = as_ids(items, "items"), Fields.of(request, None, 0)
        require_text(query)
        loaded, row, new_items = self._read(user, at, item_ids)
        keys = (
            _request_keys(loaded, query, fields, at or _request_time(loaded, row)[0])
            if loaded.counters.features
            else {}
        )
        lookup = loaded.lookup(row, item_ids, keys, new_items)
        if self._request_log.should_sample():
            self._log_lookup(loaded, lookup, at, keys)
        return lookup

    def rank(
        self,
        user: Id | None,
        items: Iterable[Id],
        query: str | None = None,
        candidates: Iterable[Id] | None = None,
        model: str | None = None,
        at: datetime | None = None,
        request_id: Id | None = None,
        explain: bool = False,
        request: Mapping[str, Any] | None = None,
        item_fields: Mapping[str, Iterable[Any]] | None = None,
    ) -> Ranking:
        """A score for each item, in the order given: its click probability, or the objective where one is set.

        `candidates` defaults to the items. `at` is the time of the request, for replaying one. `request_id` is the
        page's id in the logs, for an A/B test's report. `request` has one value for each of the page's fields, and
        `item_fields` a list with one for each item.
        """
        item_ids = as_ids(items, "items", MAX_EXPLAINED if explain else MAX_ITEMS)
        candidate_ids = item_ids if candidates is None else as_ids(candidates, "candidates")
        request_id = None if request_id is None else as_ids([request_id], "request_id")[0]
        fields = Fields.of(request, item_fields, len(item_ids))
        require_text(query)
        loaded, row, new_items, is_anonymous = self._read_or_fall_back(user, at, chain(item_ids, candidate_ids))
        read = _rank_request(loaded, row, new_items, item_ids, candidate_ids, query, fields, at)
        ranking, test = self._score(read, model, is_anonymous, explain)
        self._log_ranking(read, row, ranking, test, request_id, at, is_anonymous)
        return ranking

    def similar(self, item: Id, count: int = 20) -> Similar:
        """The items most often clicked with this one, heaviest first. There are at most `graph.neighbors`."""
        (item_id,) = as_ids([item], "item")
        require_count(count, MAX_RETRIEVED)
        loaded = self._read_or_fall_back(None, None)[0]
        items, weights = loaded.retriever.similar(item_id, count)
        return Similar(loaded.info(), item_id, not loaded.items.unknown([item_id]), items, weights)

    def recommend(
        self,
        user: Id | None,
        count: int = 20,
        exclude: Iterable[Id] = (),
        exclude_clicked: bool = False,
        query: str | None = None,
        model: str | None = None,
        at: datetime | None = None,
        request_id: Id | None = None,
        request: Mapping[str, Any] | None = None,
    ) -> Ranking:
        """Items for a user, best first: the neighbours of their clicks, then popular items, as a model ranks them.

        `exclude_clicked` also leaves out the items of the user's history. The other arguments are as in rank().
        """
        require_count(count, MAX_RETRIEVED)
        excluded, fields = as_ids(exclude, "exclude"), Fields.of(request, None, 0)
        request_id = None if request_id is None else as_ids([request_id], "request_id")[0]
        require_text(query)
        loaded, row, new_items, is_anonymous = self._read_or_fall_back(user, at)
        item_ids = loaded.retriever.candidates(row["history"], count, excluded + row["history"] * exclude_clicked)
        read = _rank_request(loaded, row, new_items, item_ids, item_ids, query, fields, at)
        ranking, test = self._score(read, model, is_anonymous)
        self._log_ranking(read, row, ranking, test, request_id, at, is_anonymous)
        return ranking.best_first()

    def click(self, user: Id, item: Id, page: Iterable[Id] | None = None, **fields: Any) -> None:
        """Send one live click, with the items of its page. `fields` are its `event_time` and `request_id`."""
        page = None if page is None else as_ids(page, "page")
        self.send(
            [{"user_id": as_ids([user], "user")[0], "item_id": as_ids([item], "item")[0], "page": page, **fields}]
        )

    def send(self, events: Iterable[Mapping[str, Any] | Event]) -> None:
        """Send live clicks, page views and new items, as /v1/events takes them. If one is invalid, none is stored."""
        try:
            validated = Events.model_validate({"events": list(islice(events, MAX_EVENTS + 1))})
        except ValidationError as error:
            raise BadRequest(first_error(error.errors())) from None
        attributes = {event.item_id: event.attributes for event in validated.events if event.type == "item"}
        with self._watcher.circuit_breaker():
            if attributes:
                store_items(self._store, self._read(None, None)[0].items, attributes)
            store_events(self._store, self.release_settings(), validated.events)

    def release_settings(self) -> ReleaseSettings:
        """The live release's settings, read without loading it. The home's settings if no release is live."""
        loaded = self._watcher.loaded
        if loaded and (self._watcher.patient or loaded.pointer == self._store.pointer()):
            return loaded.release_settings
        release = parse_pointer(self._store.pointer())
        return (release and release.settings) or ReleaseSettings.of(self.settings)

    def refresh(self) -> ReleaseInfo:
        """Open the live release and warm its neighbour lists. A patient client warms its models too."""
        loaded = self._watcher.refresh()
        loaded.items.warm()
        return loaded.info()

    def ready(self) -> ReleaseInfo:
        """The release that would serve a request now."""
        return self._read_or_fall_back(None, None)[0].info()

    def loaded(self) -> ReleaseInfo | None:
        """The release that is in memory. It does not query the store."""
        loaded = self._watcher.loaded
        return loaded.info() if loaded else None

    def some_items(self) -> list[str]:
        """A few item ids of the live release, for a test request."""
        return self._watcher.refresh().items.first(3)

    def flush(self) -> None:
        """Wait for shadow scores, and write the request log now. Otherwise it is written each second, and at exit."""
        self._shadow.wait()
        self._request_log.flush()

    def _score(
        self, request: RankRequest, model: str | None, is_anonymous: bool, explain: bool = False
    ) -> tuple[Ranking, AbTest | None]:
        """Also the A/B test that chose the model."""
        loaded, user = request.loaded, request.user["user_id"]
        test = self.settings.serving.ab if user and not model else None
        if test and not all(map(loaded.release.has_model, (test.control, test.treatment))):
            test = None
        model, is_substitute = loaded.choose_model(model, arm_of(test, user) if test else self.settings.serving.model)
        probabilities, explanations, position, fields = request.score(model, explain)
        objective, test = loaded.release_settings.objective, None if is_substitute else test
        lacks_head = not objective.keys() <= probabilities.keys()
        ranking = Ranking(
            release=loaded.info(),
            model=model,
            position=position,
            items=request.items,
            scores=_weighted_sums(probabilities, objective)
            if objective and not lacks_head
            else probabilities[CLICK][:],
            ab_test=test.name if test else None,
            explanations=explanations,
            degraded=is_anonymous or is_substitute or lacks_head,
            probabilities=probabilities,
            missing_fields=request.fields.missing(fields),
            ignored_fields=request.fields.ignored(fields),
            unknown_items=[item for item in loaded.items.unknown(request.items) if item not in request.new_items],
        )
        return ranking, test

    def _log_ranking(
        self,
        request: RankRequest,
        row: dict[str, Any],
        ranking: Ranking,
        test: AbTest | None,
        request_id: str | None,
        at: datetime | None,
        is_anonymous: bool,
    ) -> None:
        loaded, user = request.loaded, row["user_id"]
        if test:
            arm = "treatment" if ranking.model == test.treatment else "control"
            entry = {"test": test.name, "arm": arm, "model": ranking.model, "request_id": request_id}
            self._log("answers", ranking.release, user, at, **entry)
        if is_anonymous:
            return
        if self._shadow.models:
            write = partial(self._log, "shadow", ranking.release, user, at or _now(), request_id=request_id)
            self._shadow.submit(request, ranking.model, ranking.probabilities[CLICK], write)
        if self._request_log.should_sample():
            sent = [feature.column for feature in loaded.release.features if feature.column in request.fields.values]
            self._log_lookup(
                loaded, loaded.lookup(row, request.items, request.keys, request.new_items), at, request.keys, sent
            )

    def _read_or_fall_back(
        self, user: Id | None, at: datetime | None, item_ids: Iterable[str] = ()
    ) -> tuple[LoadedRelease, dict[str, Any], NewItems, bool]:
        """The last is whether the store is down, so that the user is taken as anonymous."""
        try:
            return *self._read(user, at, item_ids), False
        except Unavailable:
            if not (self._watcher.loaded and self.settings.serving.on_store_failure == "anonymous"):
                raise
            return self._watcher.loaded, _user_row("", {}), NewItems(), True

    def _read(
        self, user: Id | None, at: datetime | None, item_ids: Iterable[str] = ()
    ) -> tuple[LoadedRelease, dict[str, Any], NewItems]:
        if at is not None and not (isinstance(at, datetime) and at.tzinfo):
            raise BadRequest("at must be a datetime with a time zone.")
        try:
            at = at and require_plausible(at)
        except ValueError as error:
            raise BadRequest(f"at: {error}.") from None
        user_id = "" if user is None else as_ids([user], "user")[0]
        with self._watcher.circuit_breaker():
            loaded, features = self._watcher.read_user(user_id)
            row = _user_row(user_id, features)
            if user_id and loaded.release_settings.freshness == "realtime":
                row = with_live_clicks(self._store, loaded.release_settings, row, loaded.day_end, at)
            return loaded, row, NewItems.read(self._store, loaded.items, chain(item_ids, row["history"]))

    def _log_lookup(
        self,
        loaded: LoadedRelease,
        lookup: Lookup,
        at: datetime | None,
        keys: dict[str, str],
        fields: list[str] | None = None,
    ) -> None:
        """`fields` are the columns of the fields that a ranking was sent."""
        entry = {
            "items": [item.id for item in lookup.items],
            "fingerprints": fingerprints(lookup),
            "keys": keys,
            "fields": fields,
        }
        self._log("lookups", lookup.release, lookup.user.id, at, freshness=loaded.release_settings.freshness, **entry)

    def _log(self, kind: str, release: ReleaseInfo, user: str, at: datetime | None, **entry: Any) -> None:
        time = epoch_microseconds(at or _now())
        self._request_log.add(kind, release=release.id, release_day=release.day, user_id=user, event_time=time, **entry)


def arm_of(test: AbTest, user: str) -> str:
    """The model for a user. The test's name is in the hash, so that tests split the users independently."""
    return test.treatment if mmh3.hash(f"{test.name}:{user}", signed=False) < test.share * 2**32 else test.control


def _user_row(user: str, features: dict[str, Any]) -> dict[str, Any]:
    return {"user_id": user, "history": [], "history_times": [], "context": [], **features}


def _rank_request(
    loaded: LoadedRelease,
    user: dict[str, Any],
    new_items: NewItems,
    items: list[str],
    candidates: list[str],
    query: str | None,
    fields: Fields,
    at: datetime | None,
) -> RankRequest:
    time, history_times = (at, user["history_times"]) if at else _request_time(loaded, user)
    keys = _request_keys(loaded, query, fields, time) if loaded.counters.features else {}
    return RankRequest(
        loaded, user | {"history_times": history_times}, new_items, items, candidates, query, fields, time, keys
    )


def _request_time(loaded: LoadedRelease, user: dict[str, Any]) -> tuple[datetime, list[int]]:
    """Now, and the times of the user's clicks, as a model is to see them if the release is stale.

    Clicks stop ageing at the end of the day that the release serves, or at the last live click. The clock runs for
    another day, so that the hour is right while a release is awaited.
    """
    latest = max([1000 * (loaded.day_end + DAY_SECONDS), *user["history_times"]])
    now = min(1000 * _now().timestamp(), latest + 1000 * DAY_SECONDS)
    lag = max(0, round(now - latest))
    return datetime.fromtimestamp(now / 1000, UTC), [time + lag for time in user["history_times"]]


def _request_keys(loaded: LoadedRelease, query: str | None, fields: Fields, time: datetime) -> dict[str, str]:
    local_time = time.astimezone(loaded.release_settings.timezone)
    return loaded.counters.request_keys(query, fields.read(loaded.counters.fields), local_time)


def _weighted_sums(probabilities: dict[str, list[float]], weights: dict[str, float]) -> list[float]:
    return (np.array(list(weights.values())) @ [probabilities[name] for name in weights]).tolist()


def _now() -> datetime:
    return datetime.now(UTC)
