"""Erases values from a saved model. Their rows are zeroed and given random names, so that no other row moves."""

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
    """Erase these values of these fields, and return whether the model had any.

    A hashed value is not listed, so its row is zeroed whether or not the model ever saw it.
    """
    vocabulary, rows = Vocabulary.load(folder / VOCABULARY), []
    for field in values.keys() & vocabulary.known.keys():
        names, last_seen = vocabulary.known[field].index.values.to_pylist(), vocabulary.known[field].last_seen
        for index in [index for index, value in enumerate(names) if value in values[field]]:
            names[index], last_seen[index] = uuid.uuid4().hex, 0  # so that the next training evicts it
            rows.append(vocabulary.unknown[field] + 1 + index)
        vocabulary.known[field] = FieldValues(Index(names), last_seen)
    for field in values.keys() & vocabulary.buckets.keys():
        rows += vocabulary.rows_of(field, pa.array(values[field], pa.string())).tolist()
    if not rows:
        return False
    # Save the vocabulary last, so that an interrupted erasure can be retried.
    weights = load_file(folder / WEIGHTS)
    for name in ("embeddings.vectors", "embeddings.squares"):
        weights[name][rows] = 0
    with atomic_write(folder / WEIGHTS) as temporary:
        save_file(weights, temporary)
    with atomic_write(folder / VOCABULARY) as temporary:
        vocabulary.save(temporary)
    return True
