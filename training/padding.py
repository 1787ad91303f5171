"""Pads a batch up to one of a few fixed shapes, as a CUDA graph, a compiler or an exported scorer needs."""

from dataclasses import fields, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from coclick.training.batches import Batch
from coclick.training.inputs.tensors import Encoded

# How many leading axes of these tensors vary between batches. For the others, all do.
VARYING_AXES = {
    "item_bags": 1,
    "user_bags": 1,
    "neighbors": 1,
    "page_features": 1,
    "row_features": 2,
    "outcome_labels": 2,
}


def padded_size(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24...: at most half as much again."""
    power = 1 << max(size - 1, 0).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 and power > 2 else power


def pad_batch(batch: Batch) -> Batch:
    """Zeros are padding in every tensor, so the added pages and rows have no targets and no weight."""
    tensors = {field.name: getattr(batch, field.name) for field in fields(batch)}
    padded: dict[str, Any] = {
        name: _pad(tensor, VARYING_AXES.get(name)) for name, tensor in tensors.items() if isinstance(tensor, Tensor)
    }
    parts = {name: _pad_encoded(getattr(batch.inputs, name)) for name in ("page", "row", "content")}
    inputs = replace(batch.inputs, **parts)  # type: ignore[arg-type]
    return replace(batch, **padded, inputs=inputs, reach=list(map(padded_size, batch.reach)), is_padded=True)


def _pad_encoded(encoded: Encoded) -> Encoded:
    return Encoded(_pad(encoded.dense, -1), {column: _pad(rows, None) for column, rows in encoded.tokens.items()})


def _pad(tensor: Tensor, axes: int | None) -> Tensor:
    added = [padded_size(size) - size for size in tensor.shape[:axes]]
    added += [0] * (tensor.dim() - len(added))
    return F.pad(tensor, [amount for extra in reversed(added) for amount in (0, extra)])
