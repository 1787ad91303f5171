"""What the live models read, and whether servers send it."""

from collections.abc import Iterator

from coclick.checks.fields import filled_share
from coclick.monitoring.request_logs import field_coverage
from coclick.monitoring.summary import MIN_LOOKUPS
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import Release, model_folder
from coclick.settings import Settings
from coclick.storage.ledger import Ledger
from coclick.storage.records import LogCheck
from coclick.training.model_card import ModelCard


def model_cards(settings: Settings, release: Release | None) -> dict[str, ModelCard]:
    if not release:
        return {}
    artifacts = ArtifactStore(settings)
    return {
        name: ModelCard.load(artifacts.require(release, model_folder(settings, model.id)))
        for name, model in release.models.items()
    }


def unsent_fields(settings: Settings, release: Release) -> Iterator[str]:
    """A message for each field that a live model reads, and that requests have far less often than the logs do."""
    cards = model_cards(settings, release)
    fields = dict.fromkeys(feature for card in cards.values() for feature in card.inputs if feature.is_field)
    if not fields or not (checks := Ledger(settings).all(LogCheck, LogCheck.day == release.day)):
        return
    coverage, rankings = field_coverage(settings)
    for field in fields:
        sent, share = coverage[field.column], filled_share(checks[0].profile, field)
        if share * rankings >= MIN_LOOKUPS and sent < settings.checks.min_filled * share * rankings:
            readers = " and ".join(name for name, card in cards.items() if field in card.inputs)
            yield (
                f"Servers got {field.name} with {sent:,} of {rankings:,} sampled rankings, but {share:.0%} of the "
                f"logged {field.source} have it, and it is an input of {readers} (checks.min_filled). Send it in "
                f"`{'request' if field.entity == 'request' else 'item_fields'}`, or remove its declaration."
            )
