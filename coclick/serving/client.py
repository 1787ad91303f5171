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
    """Reads a home's live release, and follows new ones. One client can serve many threads.

    The request that first meets a new release waits for it to load. A `patient` client goes on with the one before
    until refresh() has been called.
    """

    def __init__(self, home: str | Path | Settings | None = None, patient: bool = False) -> None:
        self.settings = home if isinstance(home, Settings) else Settings.load(home)
        self._store = open_store(self.settings, self.settings.serving.store_timeout_seconds if patient else None)
        self._watcher, self._request_log = ReleaseWatcher(self._store, patient), RequestLogger(self._store)

    def lookup(self, user: Id | None, items: Iterable[Id] = (), at: datetime | None = None) -> Lookup:
        """A request's features, all from one release. `user` is None for a visitor with no id."""
        asked = _ids(items, "items")
        loaded, row = self._read(user, at)
        found = loaded.lookup(row, asked)
        if self._request_log.draws_sample():
            self._sample(loaded, found, at)
        return found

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
    ) -> Ranking:
        """A click probability for each item, in the order given.

        `candidates` defaults to the items. `at` is the time of the request, for replaying one. `request_id` is the
        one that the page will have in the logs, for an A/B test's report.
        """
        asked = _ids(items, "items", MAX_EXPLAINED if explain else MAX_ITEMS)
        listed = asked if candidates is None else _ids(candidates, "candidates")
        request_id = None if request_id is None else _ids([request_id], "request_id")[0]
        if query is not None and not isinstance(query, str):
            raise BadRequest(f"query must be text, not {type(query).__name__}.")
        try:
            (loaded, row), is_anonymous = self._read(user, at), False
        except Unavailable:
            if not (fallback := self._fallback()):
                raise
            loaded, row, is_anonymous = fallback, _row("", {}), True
        test = self.settings.serving.ab if row["user_id"] and not model else None
        if test and not all(map(loaded.release.has_model, (test.control, test.treatment))):
            test = None
        preferred = arm_of(test, row["user_id"]) if test else self.settings.serving.model
        model, is_substitute = loaded.choose_model(model, preferred)

        if model == ITEM_CTR:
            ranking = Ranking(loaded.info(), model, None, asked, loaded.item_ctrs(asked))
            ranking.explanations = [Explanation([], [], [], []) for _ in asked] if explain else None
        else:
            ranker = loaded.ranker(model)
            request = ranker.request(row, asked, query, listed, at or _request_time(loaded, row))
            ranking = Ranking(loaded.info(), model, ranker.position, asked, ranker.score(request))
            ranking.explanations = ranker.explain(request) if explain else None
        ranking.degraded = is_anonymous or is_substitute
        if test and not is_substitute:
            ranking.ab_test = test.name
            arm = "treatment" if ranking.model == test.treatment else "control"
            facts = {"test": test.name, "arm": arm, "model": ranking.model, "request_id": request_id}
            self._note("answers", ranking.release, row["user_id"], at, **facts)
        if not is_anonymous and self._request_log.draws_sample():
            self._sample(loaded, loaded.lookup(row, asked), at)
        return ranking

    def click(self, user: Id, item: Id, page: Iterable[Id] | None = None, **fields: Any) -> None:
        """Send one live click, with the items of its page. `fields` are its `event_time` and `request_id`."""
        shown = None if page is None else _ids(page, "page")
        self.send([{"user_id": _ids([user], "user")[0], "item_id": _ids([item], "item")[0], "page": shown, **fields}])

    def send(self, events: Iterable[Mapping[str, Any] | Event]) -> None:
        """Send live clicks and page views, as /v1/events takes them. If one is wrong, none is stored."""
        try:
            checked = Events.model_validate({"events": list(islice(events, MAX_EVENTS + 1))})
        except ValidationError as error:
            raise BadRequest(first_error(error.errors())) from None
        with self._watcher.reaching_store():
            store_events(self._store, self.release_settings(), checked.events)

    def release_settings(self) -> ReleaseSettings:
        """Those of the live release, which need not be loaded for this. The home's own, until there is one."""
        loaded = self._watcher.loaded
        if loaded and (self._watcher.patient or loaded.pointer == self._store.pointer()):
            return loaded.rules
        release = parse_pointer(self._store.pointer())
        return (release and release.settings) or ReleaseSettings.of(self.settings)

    def refresh(self) -> ReleaseInfo:
        """Open the live release and warm its neighbour lists. A patient client warms its models too."""
        loaded = self._watcher.catch_up()
        loaded.items.warm()
        return loaded.info()

    def ready(self) -> ReleaseInfo:
        """The release that a request would be answered from now."""
        try:
            return self._read(None, None)[0].info()
        except Unavailable:
            if not (loaded := self._fallback()):
                raise
            return loaded.info()

    def loaded(self) -> ReleaseInfo | None:
        """The release that is in memory. The store is not asked."""
        loaded = self._watcher.loaded
        return loaded.info() if loaded else None

    def some_items(self) -> list[str]:
        """A few ids of the live release, to try it out with."""
        return self._watcher.catch_up().items.first(3)

    def flush(self) -> None:
        """Write the sampled lookups and A/B answers now. Otherwise that is done each second, and at exit."""
        self._request_log.flush()

    def _read(self, user: Id | None, at: datetime | None) -> tuple[LoadedRelease, dict[str, Any]]:
        if at is not None and not (isinstance(at, datetime) and at.tzinfo):
            raise BadRequest("at must be a datetime with a time zone.")
        try:
            at = at and require_plausible(at)
        except ValueError as error:
            raise BadRequest(f"at: {error}.") from None
        user_id = "" if user is None else _ids([user], "user")[0]
        with self._watcher.reaching_store():
            loaded, found = self._watcher.read_user(user_id)
            row = _row(user_id, found)
            if user_id and loaded.rules.freshness == "realtime":
                row = with_live_clicks(self._store, loaded.rules, row, loaded.day_end, at)
        return loaded, row

    def _fallback(self) -> LoadedRelease | None:
        """The release to rank strangers from, while the store fails."""
        return self._watcher.loaded if self.settings.serving.on_store_failure == "anonymous" else None

    def _sample(self, loaded: LoadedRelease, found: Lookup, at: datetime | None) -> None:
        facts = {"items": [item.id for item in found.items], "fingerprints": fingerprints(found)}
        self._note("lookups", found.release, found.user.id, at, freshness=loaded.rules.freshness, **facts)

    def _note(self, kind: str, release: ReleaseInfo, user: str, at: datetime | None, **facts: Any) -> None:
        time = epoch_microseconds(at or _now())
        self._request_log.add(kind, release=release.id, release_day=release.day, user_id=user, event_time=time, **facts)


def arm_of(test: AbTest, user: str) -> str:
    """The model for a user. The test's name is in the hash, so that each test splits the users afresh."""
    return test.treatment if mmh3.hash(f"{test.name}:{user}", signed=False) < test.share * 2**32 else test.control


def _row(user: str, found: dict[str, Any]) -> dict[str, Any]:
    return {"user_id": user, "history": [], "history_times": [], "context": [], **found}


def _request_time(loaded: LoadedRelease, user: dict[str, Any]) -> datetime:
    """A stale release ranks as at the end of the day that it was made for, or at the user's last live click."""
    latest = max([loaded.day_end + timedelta(days=1).total_seconds(), *(t / 1000 for t in user["history_times"])])
    return min(_now(), datetime.fromtimestamp(latest, UTC))


def _now() -> datetime:
    return datetime.now(UTC)


def _ids(values: Iterable[Id], what: str, most: int = MAX_ITEMS) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise BadRequest(f"{what} must be a list of ids, not the one value {values!r}.")
    ids: list[Any] = list(islice(values, most + 1))
    if len(ids) > most:
        raise BadRequest(f"{what} has more ids than the limit of {most:,}.")
    if set(map(type, ids)) - {str}:
        for value in ids:
            if not isinstance(value, str | Integral):
                raise BadRequest(f"An id is text or a whole number, but {what} has {value!r}.")
        ids = list(map(str, ids))
    try:
        "".join(ids).encode()
    except UnicodeEncodeError:
        raise BadRequest(f"{what} has an id that is not valid Unicode.") from None
    return ids
