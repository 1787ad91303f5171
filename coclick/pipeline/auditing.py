"""Taking in what the servers have noted since the last run, and holding it against the lake."""

from typing import Any

from coclick.alerts import alert
from coclick.audit.parity import check_parity
from coclick.audit.served import collect
from coclick.audit.summary import parity_failure, parity_in_words
from coclick.online import open_store
from coclick.progress import Stage
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive


def audit(settings: Settings) -> list[dict[str, Any]]:
    stage = Stage("parity")
    with exclusive(settings, "audit"):
        lake = Lake(settings)
        collect(settings, open_store(settings), lake.erasures)
        verdicts = check_parity(lake)
    if verdicts:
        stage.done(parity_in_words(verdicts[-1]))
    for failure in filter(None, (parity_failure(verdict, settings) for verdict in verdicts)):
        alert(settings, failure)
    return verdicts
