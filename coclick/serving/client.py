"""The client that ranking servers use."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from numbers import Integral
from pathlib import Path
from typing import Any

from coclick.errors import CoclickError
from coclick.online.layout import VIEWS
from coclick.online.store import OnlineStore
from coclick.serving.answers import Lookup, Profile, Ranking
from coclick.serving.edition import Edition
from coclick.settings import Settings

Id = str | int

MAX_ITEMS = 10_000


class Client:
    """Reads a home's live release, and follows new ones. One client can serve many threads."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.settings = Settings.load(home)
        self._store = OnlineStore(self.settings)
        self._edition: Edition | None = None

    def lookup(self, user: Id | None, items: Iterable[Id] = ()) -> Lookup:
        """A request's features, all from one release. `user` is None for a visitor with no id."""
        edition, asked = self._live(), _ids(items, "items")
        row = self._user(edition, user)

        def neighbors_of(ids: Iterable[str]) -> dict[str, list[str]]:
            distinct = list(dict.fromkeys(ids))
            rows = edition.item_rows(distinct, ["neighbors"])
            return {item: found["neighbors"] or [] for item, found in zip(distinct, rows, strict=True)}

        first_hop = neighbors_of(row["history"])
        profiles = edition.item_rows(asked, list(VIEWS["item_profile"].features))
        return Lookup(
            release=edition.info(),
            user=_profile("user", row["user_id"], row),
            history=row["history"],
            history_times=row["history_times"],
            context=row["context"],
            items=[_profile("item", item, found) for item, found in zip(asked, profiles, strict=True)],
            neighbors=first_hop | neighbors_of([*asked, *(item for found in first_hop.values() for item in found)]),
        )

    def rank(
        self,
        user: Id | None,
        items: Iterable[Id],
        query: str | None = None,
        candidates: Iterable[Id] | None = None,
        model: str | None = None,
        at: datetime | None = None,
    ) -> Ranking:
        """A click probability for each item, in the order given.

        `candidates` defaults to the items. `at` is the time of the request, for replaying one.
        """
        edition, asked = self._live(), _ids(items, "items")
        ranker = edition.ranker(model)
        listed = asked if candidates is None else _ids(candidates, "candidates")
        # A stale release ranks as at the end of the day that it was made for: no sample had an older history.
        at = at or min(datetime.now(UTC), self.settings.end_of(edition.release.day + timedelta(days=1)))
        scores = ranker.score(self._user(edition, user), asked, query, listed, at)
        position = ranker.card.reference_position if ranker.card.training.network.position else None
        return Ranking(edition.info(), ranker.card.name, position, asked, scores)

    def _live(self) -> Edition:
        release = self._store.live_release()
        if release is None:
            raise CoclickError(f"No release is live in {self.settings.home}. Make one with `coclick run`.")
        edition = self._edition
        if edition is None or edition.release.id != release.id:
            edition = self._edition = Edition(self.settings, release)
        return edition

    def _user(self, edition: Edition, user: Id | None) -> dict[str, Any]:
        user_id = "" if user is None else _ids([user], "user")[0]
        keys = {"generation": edition.release.generation, "user_id": user_id}
        found = self._store.read("user_behaviour", keys) | self._store.read("user_profile", keys)
        return {"user_id": user_id, "history": [], "history_times": [], "context": [], **found}


def _ids(values: Iterable[Id], what: str) -> list[str]:
    if isinstance(values, str | bytes):
        raise CoclickError(f"{what} must be a list of ids, not the one text {values!r}.")
    ids = list(values)
    if len(ids) > MAX_ITEMS:
        raise CoclickError(f"{what} has {len(ids):,} ids, and the limit is {MAX_ITEMS:,}.")
    for value in ids:
        if not isinstance(value, str | Integral):
            raise CoclickError(f"An id is text or a whole number, but {what} has {value!r}.")
    return [str(value) for value in ids]


def _profile(entity: str, entity_id: str, row: dict[str, Any]) -> Profile:
    impressions = row.get(f"{entity}_impressions")
    return Profile(
        id=entity_id,
        known=impressions is not None,
        impressions=impressions or 0,
        clicks=row.get(f"{entity}_clicks") or 0,
        ctr=row.get(f"{entity}_ctr"),
        attributes=dict(row.get(f"{entity}_categories") or ()) | dict(row.get(f"{entity}_numbers") or ()),
    )
