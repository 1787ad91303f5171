"""The ledger's record of which home publishes to its shared store and buckets."""

from pydantic import BaseModel

from coclick.errors import CoclickError
from coclick.storage.home_location import HomeLocation
from coclick.storage.ledger import Ledger
from coclick.storage.records import Fact


class StoreOwner(BaseModel, frozen=True):
    token: str
    place: HomeLocation
    store: str | None  # the name of the online store, unless that is the embedded one


def owner_in_ledger(ledger: Ledger) -> StoreOwner | None:
    return next((StoreOwner.model_validate_json(fact.value) for fact in ledger.all(Fact, Fact.name == "owner")), None)


def require_original(ledger: Ledger) -> None:
    if (owner := owner_in_ledger(ledger)) and not owner.place.is_same(HomeLocation.of(ledger.settings)):
        raise CoclickError(
            f"This is a copy of the home at {owner.place}, and uses an external store or bucket. Give it its own, "
            "or make sure that the original has stopped, and then run `coclick adopt`."
        )
