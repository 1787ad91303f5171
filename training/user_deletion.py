"""Taking values out of a saved model. Their rows stay, blank and under names that no id has, so no other row moves."""

import uuid
from collections.abc import Mapping, Set
from pathlib import Path

import pyarrow as pa
from safetensors.numpy import load_file, save_file

from coclick.training.data.vocabulary import FieldValues, Vocabulary
from coclick.training.model_card import VOCABULARY, WEIGHTS
from coclick.utils.arrow import Index
from coclick.utils.files import atomic_write


def erase_from_model(folder: Path, values: Mapping[str, Set[str]]) -> bool:
    """Erase these values of these fields, and say whether the model had any.

    A hashed value leaves no name behind, so its row is blanked whether or not the model ever met it.
    """
    vocabulary, rows = Vocabulary.load(folder / VOCABULARY), []
    for field in values.keys() & vocabulary.words.keys():
        known, last_seen = vocabulary.words[field].index.values.to_pylist(), vocabulary.words[field].last_seen
        for place in [place for place, value in enumerate(known) if value in values[field]]:
            known[place], last_seen[place] = uuid.uuid4().hex, 0  # so that the next training evicts it
            rows.append(vocabulary.unknown[field] + 1 + place)
        vocabulary.words[field] = FieldValues(Index(known), last_seen)
    for field in values.keys() & vocabulary.buckets.keys():
        rows += vocabulary.rows_of(field, pa.array(values[field], pa.string())).tolist()
    if not rows:
        return False
    # The names go last, so that an erasure which is cut short can be done again.
    weights = load_file(folder / WEIGHTS)
    for name in ("embeddings.vectors", "embeddings.squares"):
        weights[name][rows] = 0
    with atomic_write(folder / WEIGHTS) as draft:
        save_file(weights, draft)
    with atomic_write(folder / VOCABULARY) as draft:
        vocabulary.save(draft)
    return True
