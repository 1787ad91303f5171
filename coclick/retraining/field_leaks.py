"""Fields that give a label away, because they were logged after it was known. Such a field holds training."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.features import CLICK, Feature, identifier_of
from coclick.storage.lake import Lake
from coclick.storage.ledger import require_ledger
from coclick.storage.records import Fact, TrainingRun
from coclick.training.data.outcome_labels import LABEL_COLUMNS, OutcomeLabels
from coclick.training.data.samples import Period, SampleFolder
from coclick.utils.arrow import as_array, list_lengths, to_floats
from coclick.utils.times import UNIX_EPOCH

# The newest samples are read until they have this many rows and positives, or this many chunks.
ENOUGH_ROWS, ENOUGH_POSITIVES, MAX_CHUNKS = 20_000, 500, 8
MIN_PER_CLASS = 50
QUANTILES = np.arange(1, 32) / 32
# The best of models stays well below this for clicks. A rarer outcome can honestly be told apart better.
MAX_CLICK_AUC, MAX_OUTCOME_AUC = 0.95, 0.98
# A field also leaks if some of its values are almost always positive, and have this share of all the positives.
CERTAIN_RATE, CERTAIN_SHARE = 0.98, 0.1
REMEDY = "`coclick accept --field"


def find_leaks(lake: Lake, folder: SampleFolder) -> list[str]:
    """A reason to hold training for each field that gives a label away, and that has not been accepted."""
    accepted = accepted_fields(lake)
    fields = [field for field in lake.catalog.features if field.is_field and field not in accepted]
    everything = [Period(start=UNIX_EPOCH, end=folder.manifest.split.holdout.end)]
    labelled = {CLICK: everything} | {name: split.closed for name, split in folder.manifest.outcome_splits.items()}
    reasons: dict[Feature, str] = {}
    for label, periods in labelled.items():
        for field, values, labels in _recent_values(folder, [f for f in fields if f not in reasons], label, periods):
            if evidence := leak_evidence(values, labels, MAX_CLICK_AUC if label == CLICK else MAX_OUTCOME_AUC):
                reasons[field] = (
                    f"the field {field.origin} gives the {label} away ({evidence}), so it is probably logged "
                    f"afterwards. Remove it from coclick.toml, or if servers know it before they rank, run "
                    f"{REMEDY} {field.name} --reason ...`"
                )
    return list(reasons.values())


def leak_evidence(values: pa.Array, labels: np.ndarray, max_auc: float) -> str | None:
    """Each half of the rows is scored by the other half's rate for its value, so that rare values prove nothing."""
    positives = int(labels.sum())
    if min(positives, len(labels) - positives) < MIN_PER_CLASS:
        return None
    groups, base_rate = _groups(values), labels.mean()
    cells = 2 * groups + np.random.default_rng(0).integers(2, size=len(groups))
    rows, hits = (np.bincount(cells, weights, 2 * groups.max() + 2) for weights in (None, labels))
    other_half = np.arange(len(rows)) ^ 1
    scores = (hits[other_half] + base_rate) / (rows[other_half] + 1)

    ties = np.unique_inverse(scores).inverse_indices
    ones, zeros = np.bincount(ties, hits), np.bincount(ties, rows - hits)
    auc = ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum())
    if auc >= max_auc:
        return f"its AUC alone is {auc:.3f}"
    # Where most rows are positive anyway, a value must leave a smaller share of negatives to be surprising.
    rate = 1 - (1 - CERTAIN_RATE) * (1 - base_rate)
    is_certain = hits[other_half] >= np.maximum(rate * rows[other_half], MIN_PER_CLASS / 5)
    certain = hits[is_certain].sum()
    if certain >= max(MIN_PER_CLASS, CERTAIN_SHARE * positives, rate * rows[is_certain].sum()):
        return f"its AUC alone is {auc:.3f}, and it makes {certain / positives:.0%} of the positives certain"
    return None


def held_fields(lake: Lake) -> list[str]:
    """Why the latest training run was held, for each field that has not been accepted since."""
    runs = sorted(lake.ledger.all(TrainingRun), key=lambda run: run.trained_at)
    reasons = [reason for run in runs[-1:] for reason in run.reasons if REMEDY in reason]
    return [reason for reason in reasons if not any(is_about(field, reason) for field in accepted_fields(lake))]


def is_about(field: Feature, reason: str) -> bool:
    """Whether a run's reason is a hold for this field."""
    return f"{REMEDY} {field.name} " in reason


def accept_field(settings: Settings, name: str, reason: str) -> None:
    """Record that servers know this field before they rank, so that the next run trains on it."""
    require_ledger(settings)
    lake = Lake(settings)
    fields = [feature for feature in lake.catalog.features if feature.is_field]
    if not (named := [field for field in fields if field.name == identifier_of(name)]):
        known = f"Choose from {', '.join(field.name for field in fields)}." if fields else "None is declared."
        raise CoclickError(f"There is no field {name!r}. {known}")
    lake.ledger.save(*(Fact(name=_acceptance(field), value=reason) for field in named))


def accepted_fields(lake: Lake) -> list[Feature]:
    facts = {fact.name for fact in lake.ledger.all(Fact)}
    return [field for field in lake.catalog.features if field.is_field and _acceptance(field) in facts]


def _acceptance(field: Feature) -> str:
    return f"accepted field {field.name}"


def _recent_values(
    folder: SampleFolder, fields: list[Feature], label: str, periods: list[Period]
) -> Iterator[tuple[Feature, pa.Array, np.ndarray]]:
    """Each field's values and their labels. A request's field is tested on whether its page has any positive."""
    parts: dict[Feature, list[tuple[pa.Array, np.ndarray]]] = {field: [] for field in fields}
    labels_of, rows, positives = OutcomeLabels(folder.root), 0, 0
    chunks = [chunk for chunk in folder.chunks(*periods) if label == CLICK or label in chunk.day.positives]
    for chunk in reversed(chunks[-MAX_CHUNKS:] if fields else []):
        if rows >= ENOUGH_ROWS and positives >= ENOUGH_POSITIVES:
            break
        pages = chunk.read(["labels", *(LABEL_COLUMNS if label != CLICK else []), *(each.column for each in fields)])
        clicks = as_array(pages["labels"])
        if label == CLICK:
            labels = to_floats(clicks.flatten()) > 0
        else:
            labels = labels_of(chunk.day, pages, [label], {label: periods})[:, 0] > 0
        by_page = np.bincount(np.arange(len(pages)).repeat(list_lengths(clicks)), labels, len(pages)) > 0
        rows, positives = rows + len(labels), positives + int(labels.sum())
        for field in (each for each in fields if each.column in pages.column_names):
            values = as_array(pages[field.column])
            values, marks = (values.flatten(), labels) if field.entity == "impression" else (values, by_page)
            # The days before a field was logged would hide what it says.
            if values.null_count < len(values):
                parts[field].append((values, marks))
    for field, pairs in parts.items():
        if pairs:
            yield field, pa.concat_arrays([pair[0] for pair in pairs]), np.concatenate([pair[1] for pair in pairs])


def _groups(values: pa.Array) -> np.ndarray:
    """A number for each value, and 0 for a missing one. Numbers go by quantile, and a vector only by its presence."""
    is_present = values.is_valid().to_numpy(zero_copy_only=False)
    if values.type == pa.list_(pa.string()):
        values = pc.binary_join(values, " ")
    if pa.types.is_string(values.type):
        return values.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64) + 1
    if pa.types.is_list(values.type):
        return is_present.astype(np.int64)
    numbers = to_floats(values)
    edges = np.unique(np.quantile(numbers[is_present], QUANTILES))
    # A value on an edge, such as a common zero, gets a group of its own.
    return is_present * (1 + np.searchsorted(edges, numbers, "left") + np.searchsorted(edges, numbers, "right"))
