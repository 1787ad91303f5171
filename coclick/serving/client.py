"""The client that ranking servers use."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import Any

import mmh3
import numpy as np
from pydantic import ValidationError

from coclick.errors import BadRequest, Unavailable
from coclick.model_inputs import ITEM_CTR
from coclick.online import open_store
from coclick.release.manifest import ReleaseSettings, parse_pointer
from coclick.serving.events import MAX_EVENTS, MAX_ITEMS, Event, Events, first_error, require_plausible
from coclick.serving.fields import Fields
from coclick.serving.live_clicks import store_events, with_live_clicks
from coclick.serving.loaded_release import LoadedRelease
from coclick.serving.new_items import NewItems, store_items
from coclick.serving.release_watcher import ReleaseWatcher
from coclick.serving.request_log import RequestLogger, fingerprints
from coclick.serving.responses import Explanation, Lookup, Ranking, ReleaseInfo
from coclick.settings import Settings
from coclick.settings.serving import AbTest
from coclick.spec.features import CLICK
from coclick.utils.times import epoch_microseconds

Id = str | int

MAX_EXPLAINED = 100
DAY_SECONDS = 86_400


class Client:
    """Reads a home's live release, and follows new ones. Thread-safe.

    The first request to see a new release waits for it to load. A `patient` client keeps serving the previous release
    until refresh() is called.
    """

    def __init__(self, home: str | Path | Settings | None = None, patient: bool = False) -> None:
        self.settings = home if isinstance(home, Settings) else Settings.load(home)
        self._store = open_store(self.settings, self.settings.serving.store_timeout_seconds if patient else None)
        self._watcher, self._request_log = ReleaseWatcher(self._store, patient), RequestLogger(self._store)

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
        item_ids, fields = _ids(items, "items"), Fields.of(request, None, 0)
        _require_text(query)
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
        item_ids = _ids(items, "items", MAX_EXPLAINED if explain else MAX_ITEMS)
        candidate_ids = item_ids if candidates is None else _ids(candidates, "candidates")
        request_id = None if request_id is None else _ids([request_id], "request_id")[0]
        fields = Fields.of(request, item_fields, len(item_ids))
        _require_text(query)
        try:
            (loaded, row, new_items), is_anonymous = self._read(user, at, chain(item_ids, candidate_ids)), False
        except Unavailable:
            if not (fallback := self._fallback()):
                raise
            loaded, row, new_items, is_anonymous = fallback, _user_row("", {}), NewItems(), True
        test = self.settings.serving.ab if row["user_id"] and not model else None
        if test and not all(map(loaded.release.has_model, (test.control, test.treatment))):
            test = None
        preferred = arm_of(test, row["user_id"]) if test else self.settings.serving.model
        model, is_substitute = loaded.choose_model(model, preferred)

        time, history_times = (at, row["history_times"]) if at else _request_time(loaded, row)
        keys = _request_keys(loaded, query, fields, time) if loaded.counters.features else {}
        if model == ITEM_CTR:
            position, read, probabilities = None, [], {CLICK: loaded.items.ctrs(item_ids)}
            explanations = [Explanation([], [], [], []) for _ in item_ids] if explain else None
        else:
            ranker = loaded.ranker(model)
            position, read = ranker.position, ranker.fields
            inputs = row | loaded.counters.read(row, keys, item_ids, new_items) | {"history_times": history_times}
            sample = ranker.request(inputs, item_ids, query, candidate_ids, time, fields.read(read))
            probabilities = ranker.score(sample, new_items)
            explanations = ranker.explain(sample, new_items) if explain else None
        objective = loaded.release_settings.objective
        lacks_head = not objective.keys() <= probabilities.keys()
        ranking = Ranking(
            release=loaded.info(),
            model=model,
            position=position,
            items=item_ids,
            scores=_weighted_sums(probabilities, objective)
            if objective and not lacks_head
            else probabilities[CLICK][:],
            explanations=explanations,
            degraded=is_anonymous or is_substitute or lacks_head,
            probabilities=probabilities,
            missing_fields=fields.missing(read),
            ignored_fields=fields.ignored(read),
            unknown_items=[item for item in loaded.items.unknown(item_ids) if item not in new_items],
        )
        if test and not is_substitute:
            ranking.ab_test = test.name
            arm = "treatment" if ranking.model == test.treatment else "control"
            entry = {"test": test.name, "arm": arm, "model": ranking.model, "request_id": request_id}
            self._log("answers", ranking.release, row["user_id"], at, **entry)
        if not is_anonymous and self._request_log.should_sample():
            sent = [feature.column for feature in loaded.release.features if feature.column in fields.values]
            self._log_lookup(loaded, loaded.lookup(row, item_ids, keys, new_items), at, keys, sent)
        return ranking

    def click(self, user: Id, item: Id, page: Iterable[Id] | None = None, **fields: Any) -> None:
        """Send one live click, with the items of its page. `fields` are its `event_time` and `request_id`."""
        page = None if page is None else _ids(page, "page")
        self.send([{"user_id": _ids([user], "user")[0], "item_id": _ids([item], "item")[0], "page": page, **fields}])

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
        try:
            return self._read(None, None)[0].info()
        except Unavailable:
            if not (loaded := self._fallback()):
                raise
            return loaded.info()

    def loaded(self) -> ReleaseInfo | None:
        """The release that is in memory. It does not query the store."""
        loaded = self._watcher.loaded
        return loaded.info() if loaded else None

    def some_items(self) -> list[str]:
        """A few item ids of the live release, for a test request."""
        return self._watcher.refresh().items.first(3)

    def flush(self) -> None:
        """Write the sampled lookups and A/B answers now. Otherwise they are written each second, and at exit."""
        self._request_log.flush()

    def _read(
        self, user: Id | None, at: datetime | None, item_ids: Iterable[str] = ()
    ) -> tuple[LoadedRelease, dict[str, Any], NewItems]:
        if at is not None and not (isinstance(at, datetime) and at.tzinfo):
            raise BadRequest("at must be a datetime with a time zone.")
        try:
            at = at and require_plausible(at)
        except ValueError as error:
            raise BadRequest(f"at: {error}.") from None
        user_id = "" if user is None else _ids([user], "user")[0]
        with self._watcher.circuit_breaker():
            loaded, features = self._watcher.read_user(user_id)
            row = _user_row(user_id, features)
            if user_id and loaded.release_settings.freshness == "realtime":
                row = with_live_clicks(self._store, loaded.release_settings, row, loaded.day_end, at)
            return loaded, row, NewItems.read(self._store, loaded.items, chain(item_ids, row["history"]))

    def _fallback(self) -> LoadedRelease | None:
        """The release that serves anonymous rankings while the store is down."""
        return self._watcher.loaded if self.settings.serving.on_store_failure == "anonymous" else None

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


def _require_text(query: Any) -> None:
    if query is not None and not isinstance(query, str):
        raise BadRequest(f"query must be text, not {type(query).__name__}.")
    try:
        (query or "").encode()
    except UnicodeEncodeError:
        raise BadRequest("query is not valid Unicode.") from None


def _now() -> datetime:
    return datetime.now(UTC)


def _ids(values: Iterable[Id], argument: str, limit: int = MAX_ITEMS) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise BadRequest(f"{argument} must be a list of ids, not the single value {values!r}.")
    ids: list[Any] = list(islice(values, limit + 1))
    if len(ids) > limit:
        raise BadRequest(f"{argument} has more ids than the limit of {limit:,}.")
    if set(map(type, ids)) - {str}:
        for value in ids:
            if not isinstance(value, str | Integral):
                raise BadRequest(f"An id must be text or an integer, but {argument} has {value!r}.")
        ids = list(map(str, ids))
    try:
        "".join(ids).encode()
    except UnicodeEncodeError:
        raise BadRequest(f"{argument} has an id that is not valid Unicode.") from None
    return ids
