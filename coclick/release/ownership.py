"""Which home may write to a Redis or a bucket. The ledger and the store each record the owner, and must agree."""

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
    """Reject a copied home, another home's store, or a store other than the recorded one. Claim an unowned store."""
    if settings._is_dry_run:
        return
    ledger, store = Ledger(settings), open_store(settings)
    if claim := check_owner(ledger, store):
        with exclusive(settings, "owner"):
            if claim := check_owner(ledger, store):
                in_store = owner_in_store(store)
                _record(ledger, store, claim, replace=bool(in_store and in_store.token == claim.token))
                check_owner(ledger, store)  # another home may have claimed it first


def check_owner(ledger: Ledger, store: OnlineStore) -> StoreOwner | None:
    """Writes nothing. Returns the record to write, if the stored ones are missing or out of date."""
    settings, in_ledger = ledger.settings, owner_in_ledger(ledger)
    location, name = HomeLocation.of(settings), store.name if settings.online_store else None
    if in_ledger and in_ledger.store and not name:
        raise CoclickError(
            f"This home publishes to {in_ledger.store}, and `online_store` is not set. Set it in coclick.toml, or as "
            f"COCLICK_ONLINE_STORE. To go back to SQLite, run {ADOPT}."
        )
    if not is_shared(settings):
        return None
    require_original(ledger)
    claim = StoreOwner(token=in_ledger.token if in_ledger else uuid.uuid4().hex, place=location, store=name)
    is_recorded = in_ledger and (in_ledger.place.address, in_ledger.store) == (location.address, name)
    if not name:
        return None if is_recorded else claim
    try:
        in_store = owner_in_store(store)
    except Unavailable:
        if in_ledger and in_ledger.store not in (None, name):
            raise
        return None  # logs can be stored and tables built while it is down
    if in_store and in_store.token != claim.token:
        raise CoclickError(
            f"The online store {name} belongs to another home, at {in_store.place}. Name another Redis database, or "
            f"take it over with {ADOPT}."
        )
    if not in_store:
        if in_ledger and in_ledger.store not in (None, name):
            raise CoclickError(
                f"This home publishes to {in_ledger.store}, but `online_store` names {name}. Set it back, or "
                f"switch stores with {ADOPT}."
            )
        require_known(ReleaseState.read(ledger, store), store)
    return None if in_store and is_recorded else claim


def require_known(state: ReleaseState, store: OnlineStore) -> None:
    if state.pointer and state.is_foreign:
        raise CoclickError(
            f"The online store {store.name} holds release {state.pointer.id}, which is not in this ledger: another "
            "home publishes there, or the ledger is older than the store. Name another store, or take it over with "
            f"{ADOPT}."
        )


def take_over(ledger: Ledger, store: OnlineStore) -> None:
    """A new token locks out the store's previous owner."""
    settings = ledger.settings
    with exclusive(settings, "owner"):
        name = store.name if settings.online_store else None
        owner = StoreOwner(token=uuid.uuid4().hex, place=HomeLocation.of(settings), store=name)
        _record(ledger, store, owner, replace=True)


def is_shared(settings: Settings) -> bool:
    return bool(settings.online_store or settings.storage.lake or settings.storage.releases)


def owner_in_store(store: OnlineStore) -> StoreOwner | None:
    return StoreOwner.model_validate_json(text) if (text := store.features.owner()) else None


def _record(ledger: Ledger, store: OnlineStore, owner: StoreOwner, replace: bool) -> None:
    if owner.store:
        store.features.row_counts()  # a store that is down must not be recorded as this home's
    ledger.save(Fact(name="owner", value=owner.model_dump_json()))
    store.features.set_owner(owner.model_dump_json(), replace)
