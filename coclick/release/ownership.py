"""Which home may write to a Redis or a bucket. The ledger and the store each keep the same record, and must agree."""

import uuid

from coclick.errors import CoclickError, Unavailable
from coclick.online import open_store
from coclick.online.base import OnlineStore
from coclick.release.state import ReleaseState
from coclick.settings import Settings
from coclick.storage.home_location import HomeLocation
from coclick.storage.ledger import Ledger
from coclick.storage.locks import exclusive
from coclick.storage.records import Fact
from coclick.storage.store_owner import StoreOwner, owner_in_ledger, require_original

ADOPT = "`coclick adopt`"


def require_owner(settings: Settings) -> None:
    """Refuse a copy of a home, a store of another home, and another store than the usual one. Claim a free one."""
    if settings._is_dry_run:
        return
    ledger, store = Ledger(settings), open_store(settings)
    if claim := check_owner(ledger, store):
        with exclusive(settings, "owner"):
            if claim := check_owner(ledger, store):
                theirs = owner_in_store(store)
                _record(ledger, store, claim, replace=bool(theirs and theirs.token == claim.token))
                check_owner(ledger, store)  # another home may have been quicker


def check_owner(ledger: Ledger, store: OnlineStore) -> StoreOwner | None:
    """Writes nothing. Gives the record to write, if the stored ones are missing or out of date."""
    settings, ours = ledger.settings, owner_in_ledger(ledger)
    here, name = HomeLocation.of(settings.home), store.name if settings.online_store else None
    if ours and ours.store and not name:
        raise CoclickError(
            f"This home publishes to {ours.store}, and `online_store` is not set. Set it in coclick.toml, or as "
            f"COCLICK_ONLINE_STORE. To go back to SQLite, run {ADOPT}."
        )
    if not is_shared(settings):
        return None
    require_original(ledger)
    wanted = StoreOwner(token=ours.token if ours else uuid.uuid4().hex, place=here, store=name)
    if not name:
        return None if ours else wanted
    try:
        theirs = owner_in_store(store)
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
        _record(
            ledger,
            store,
            StoreOwner(token=uuid.uuid4().hex, place=HomeLocation.of(settings.home), store=name),
            replace=True,
        )


def is_shared(settings: Settings) -> bool:
    return bool(settings.online_store or settings.storage.lake or settings.storage.releases)


def owner_in_store(store: OnlineStore) -> StoreOwner | None:
    return StoreOwner.model_validate_json(text) if (text := store.features.owner()) else None


def _record(ledger: Ledger, store: OnlineStore, owner: StoreOwner, replace: bool) -> None:
    if owner.store:
        store.features.row_counts()  # a store that is down must not be recorded as this home's
    ledger.save(Fact(name="owner", value=owner.model_dump_json()))
    store.features.set_owner(owner.model_dump_json(), replace)
