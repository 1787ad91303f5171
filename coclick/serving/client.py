"""The client that ranking servers use."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import mmh3
from pydantic import ValidationError

from coclick.errors import BadRequest, Unavailable
from coclick.model_inputs import ITEM_CTR
from coclick.online import open_store
from coclick.release.manifest import ReleaseSettings, parse_pointer
from coclick.serving.events import MAX_EVENTS, MAX_ITEMS, Event, Events, first_error, require_plausible
from coclick.serving.live_clicks import store_events, with_live_clicks
from coclick.serving.loaded_release import LoadedRelease
from coclick.serving.release_watcher import ReleaseWatcher
from coclick.serving.request_log import RequestLogger, fingerprints
from coclick.serving.responses import Explanation, Lookup, Ranking, ReleaseInfo
from coclick.settings import Settings
from coclick.settings.serving import AbTest
from coclick.utils.times import epoch_microseconds

Id = str | int

MAX_EXPLAINED = 100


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
        """A request's features, all from one release. `user` is None for a visitor with no id."""
        item_ids = _ids(items, "items")
        loaded, row = self._read(user, at)
        lookup = loaded.lookup(row, item_ids)
        if self._request_log.should_sample():
            self._log_lookup(loaded, lookup, at)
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
        """A click probability for each item, in the order given.

        `candidates` defaults to the items. `at` is the time of the request, for replaying one. `request_id` is the
        page's id in the logs, for an A/B test's report.
        """
        item_ids = _ids(items, "items", MAX_EXPLAINED if explain else MAX_ITEMS)
        candidate_ids = item_ids if candidates is None else _ids(candidates, "candidates")
        request_id = None if request_id is None else _ids([request_id], "request_id")[0]
        if query is not None and not isinstance(query, str):
            raise BadRequest(f"query must be text, not {type(query).__name__}.")
        try:
            (loaded, row), is_anonymous = self._read(user, at), False
        except Unavailable:
            if not (fallback := self._fallback()):
                raise
            loaded, row, is_anonymous = fallback, _user_row("", {}), True
        test = self.settings.serving.ab if row["user_id"] and not model else None
        if test and not all(map(loaded.release.has_model, (test.control, test.treatment))):
            test = None
        preferred = arm_of(test, row["user_id"]) if test else self.settings.serving.model
        model, is_substitute = loaded.choose_model(model, preferred)

        if model == ITEM_CTR:
            ranking = Ranking(loaded.info(), model, None, item_ids, loaded.item_ctrs(item_ids))
            ranking.explanations = [Explanation([], [], [], []) for _ in item_ids] if explain else None
        else:
            ranker = loaded.ranker(model)
            sample = ranker.request(row, item_ids, query, candidate_ids, at or _request_time(loaded, row))
            ranking = Ranking(loaded.info(), model, ranker.position, item_ids, ranker.score(sample))
            ranking.explanations = ranker.explain(sample) if explain else None
        ranking.degraded = is_anonymous or is_substitute
        if test and not is_substitute:
            ranking.ab_test = test.name
            arm = "treatment" if ranking.model == test.treatment else "control"
            fields = {"test": test.name, "arm": arm, "model": ranking.model, "request_id": request_id}
            self._log("answers", ranking.release, row["user_id"], at, **fields)
        if not is_anonymous and self._request_log.should_sample():
            self._log_lookup(loaded, loaded.lookup(row, item_ids), at)
        return ranking

    def click(self, user: Id, item: Id, page: Iterable[Id] | None = None, **fields: Any) -> None:
        """Send one live click, with the items of its page. `fields` are its `event_time` and `request_id`."""
        page = None if page is None else _ids(page, "page")
        self.send([{"user_id": _ids([user], "user")[0], "item_id": _ids([item], "item")[0], "page": page, **fields}])

    def send(self, events: Iterable[Mapping[str, Any] | Event]) -> None:
        """Send live clicks and page views, as /v1/events takes them. If one is invalid, none is stored."""
        try:
            validated = Events.model_validate({"events": list(islice(events, MAX_EVENTS + 1))})
        except ValidationError as error:
            raise BadRequest(first_error(error.errors())) from None
        with self._watcher.circuit_breaker():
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

    def _read(self, user: Id | None, at: datetime | None) -> tuple[LoadedRelease, dict[str, Any]]:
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
        return loaded, row

    def _fallback(self) -> LoadedRelease | None:
        """The release that serves anonymous rankings while the store is down."""
        return self._watcher.loaded if self.settings.serving.on_store_failure == "anonymous" else None

    def _log_lookup(self, loaded: LoadedRelease, lookup: Lookup, at: datetime | None) -> None:
        fields = {"items": [item.id for item in lookup.items], "fingerprints": fingerprints(lookup)}
        self._log("lookups", lookup.release, lookup.user.id, at, freshness=loaded.release_settings.freshness, **fields)

    def _log(self, kind: str, release: ReleaseInfo, user: str, at: datetime | None, **entry: Any) -> None:
        time = epoch_microseconds(at or _now())
        self._request_log.add(kind, release=release.id, release_day=release.day, user_id=user, event_time=time, **entry)


def arm_of(test: AbTest, user: str) -> str:
    """The model for a user. The test's name is in the hash, so that tests split the users independently."""
    return test.treatment if mmh3.hash(f"{test.name}:{user}", signed=False) < test.share * 2**32 else test.control


def _user_row(user: str, features: dict[str, Any]) -> dict[str, Any]:
    return {"user_id": user, "history": [], "history_times": [], "context": [], **features}


def _request_time(loaded: LoadedRelease, user: dict[str, Any]) -> datetime:
    """Now, but no later than the end of the day that the release was built for, or the user's last live click."""
    latest = max([loaded.day_end + timedelta(days=1).total_seconds(), *(t / 1000 for t in user["history_times"])])
    return min(_now(), datetime.fromtimestamp(latest, UTC))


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
