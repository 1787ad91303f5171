"""Taking ownership of the store, database and buckets in the settings, without emptying them."""

from coclick.maintenance.user_deletion import erase_users, forgotten_but_stored
from coclick.online import open_store
from coclick.release.manager import manage_releases
from coclick.release.manifest import Release
from coclick.release.ownership import take_over
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.ledger import Ledger


def adopt(settings: Settings) -> Release | None:
    """Servers keep their release until this home's is fully published. Live clicks are preserved."""
    ledger, store = Ledger(settings, take_over=True), open_store(settings)
    store.discard_if_damaged()
    take_over(ledger, store)
    with manage_releases(settings) as releases:
        releases.adopt_generations()
        releases.sync_forgotten()
    # This ledger may predate a user's deletion, and their data must not be published again.
    if users := forgotten_but_stored(Lake(settings)):
        erase_users(settings, users)
    with manage_releases(settings) as releases:
        return releases.reconcile()
