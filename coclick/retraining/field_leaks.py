"""Fields that give a label away, because they were logged after it was known. Such a field holds training."""

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.features import Feature, identifier_of
from coclick.storage.lake import Lake
from coclick.storage.ledger import require_ledger
from coclick.storage.records import Fact, TrainingRun

# Each reason for a hold has these words, which tell it from the other reasons to skip a run.
REMEDY = "`coclick accept --field"


def held_fields(lake: Lake) -> list[str]:
    """Why the latest training run was held, for each field that held it."""
    runs = sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)
    return [reason for run in runs[-1:] if run.state == "skipped" for reason in run.reasons if REMEDY in reason]


def accept_field(settings: Settings, name: str, reason: str) -> None:
    """Record that servers know this field before they rank, so that the next run trains on it."""
    require_ledger(settings)
    lake = Lake(settings)
    fields = [feature for feature in lake.catalog.features if feature.is_field]
    if not (named := [field for field in fields if identifier_of(name) in (field.name, field.column)]):
        known = f"Choose from {', '.join(field.name for field in fields)}." if fields else "None is declared."
        raise CoclickError(f"There is no field {name!r}. {known}")
    lake.ledger.save(*(Fact(name=_acceptance(field), value=reason) for field in named))


def _acceptance(field: Feature) -> str:
    return f"accepted field {field.source}.{field.log_column}"
