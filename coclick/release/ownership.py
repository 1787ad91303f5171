"""Which home may write to a Redis or a bucket. The ledger and the store each keep the same record, and must agree."""

import socket
import uuid
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from coclick.errors import CoclickError, Unavailable
from coclick.online import open_store
from coclick.online.store import OnlineStore
from coclick.release.state import ReleaseState
from coclick.settings import Settings
from coclick.storage.ledger import Ledger
from coclick.storage.locks import exclusive
from coclick.storage.records import Fact

ADOPT = "`coclick adopt`"


class Place(BaseModel, frozen=True):
    """A home that was renamed or mounted elsewhere keeps its inode, and one that was restored keeps its path."""

    path: Path
    host: str
    inode: int | None

    @classmethod
    def of(cls, home: Path) -> Self:
        # Not the home's own inode, which is the same for the roots of any two disks.
        locks = home / "locks"
        return cls(path=home, host=socket.gethostname(), inode=locks.stat().st_ino if locks.exists() else None)

    def is_same(self, other: "Place") -> bool:
        return (self.path, self.host) == (other.path, other.host) or (self.inode or -1) == other.inode

    def __str__(self) -> str:
        return f"{self.path} on {self.host}"


class Owner(BaseModel, frozen=True):
    token: str
    place: Place
    store: str | None  # the Redis that it publishes to


def require_owner(settings: Settings) -> None:
    """Refuse a copy of a home, a store of another home, and another store than the usual one. Claim a free one."""
    if settings._is_rehearsal:
        return
    ledger, store = Ledger(settings), open_store(settings)
    if claim := check_owner(ledger, store):
        with exclusive(settings, "owner"):
            if claim := check_owner(ledger, store):
                theirs = in_store(store)
                _record(ledger, store, claim, replace=bool(theirs and theirs.token == claim.token))
                check_owner(ledger, store)  # another home may have been quicker


def check_owner(ledger: Ledger, store: OnlineStore) -> Owner | None:
    """Writes nothing. Gives the record to write, if the stored ones are missing or out of date."""
    settings, ours = ledger.settings, _in_ledger(ledger)
    here, name = Place.of(settings.home), store.name if settings.online_store else None
    if ours and ours.store and not name:
        raise CoclickError(
            f"This home publishes to {ours.store}, and `online_store` is not set. Set it in coclick.toml, or as "
            f"COCLICK_ONLINE_STORE. To go back to SQLite, run {ADOPT}."
        )
    if not is_shared(settings):
        return None
    require_original(ledger)
    wanted = Owner(token=ours.token if ours else uuid.uuid4().hex, place=here, store=name)
    if not name:
        return None if ours else wanted
    try:
        theirs = in_store(store)
    except Unavailable:
        if ours and ours.store not in (None, name):
            raise
        return None  # logs can be stored and tables built while it is down
    if theirs and theirs.token != wanted.token:
        raise CoclickError(
            f"The online store {name} belongs to another home, at {theirs.place}. Name another Redis database, or take "
            f"it over by {ADOPT}."
        )
    if not theirs:
        if ours and ours.store not in (None, name):
            raise CoclickError(
                f"This home publishes to {ours.store}, but `online_store` names {name}. Set it back, or "
                f"move by {ADOPT}."
            )
        require_known(ReleaseState.read(ledger, store), store)
    return None if theirs and ours and (ours.place.path, ours.store) == (here.path, name) else wanted


def require_original(ledger: Ledger) -> None:
    if (ours := _in_ledger(ledger)) and not ours.place.is_same(Place.of(ledger.settings.home)):
        raise CoclickError(
            f"This is a copy of the home at {ours.place}, and names a store or a bucket outside itself. Give it its "
            f"own, or make sure that the original has stopped, and then run {ADOPT}."
        )


def require_known(state: ReleaseState, store: OnlineStore) -> None:
    if state.pointer and state.is_foreign:
        raise CoclickError(
            f"The online store {store.name} holds release {state.pointer.id}, which is not in this ledger: another "
            "home publishes there, or the ledger is older than the store. Name another store, or take it over by "
            f"{ADOPT}."
        )


def take_over(ledger: Ledger, store: OnlineStore) -> None:
    """A new token shuts out whichever home had the store."""
    settings = ledger.settings
    with exclusive(settings, "owner"):
        name = store.name if settings.online_store else None
        _record(ledger, store, Owner(token=uuid.uuid4().hex, place=Place.of(settings.home), store=name), replace=True)


def is_shared(settings: Settings) -> bool:
    return bool(settings.online_store or settings.storage.lake or settings.storage.releases)


def in_store(store: OnlineStore) -> Owner | None:
    return Owner.model_validate_json(text) if (text := store.owner()) else None


def _in_ledger(ledger: Ledger) -> Owner | None:
    return next((Owner.model_validate_json(fact.value) for fact in ledger.all(Fact, Fact.name == "owner")), None)


def _record(ledger: Ledger, store: OnlineStore, owner: Owner, replace: bool) -> None:
    if owner.store:
        store.generations()  # a store that is down must not be recorded as this home's
    ledger.save(Fact(name="owner", value=owner.model_dump_json()))
    store.set_owner(owner.model_dump_json(), replace)
