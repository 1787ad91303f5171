"""A model as a function from tensors to tensors, which reads nothing back from the device."""

from dataclasses import fields, replace
from typing import Any

from torch import Tensor, nn

from coclick.training.batches import Batch
from coclick.training.inputs.tensors import Encoded
from coclick.training.model import Model

LEVELS = ("page", "row", "content")


def batch_tensors(batch: Batch) -> dict[str, Tensor]:
    """All of a batch's tensors, by name."""
    tensors = {field.name: value for field in fields(batch) if isinstance(value := getattr(batch, field.name), Tensor)}
    for level in LEVELS:
        encoded = getattr(batch.inputs, level)
        tensors |= {f"{level}/dense": encoded.dense} | {
            f"{level}/{name}": rows for name, rows in encoded.tokens.items()
        }
    return tensors


class Scorer(nn.Module):
    """For padded batches of the example's shapes and `reach`."""

    def __init__(self, model: Model, example: Batch) -> None:
        super().__init__()
        self.model, self.example = model, example

    def forward(self, tensors: dict[str, Tensor]) -> Tensor:
        """From batch_tensors(), the probabilities [1 + outcomes, pages, items]."""
        levels: dict[str, Any] = {}
        for level in LEVELS:
            tokens = {name: tensors[f"{level}/{name}"] for name in getattr(self.example.inputs, level).tokens}
            levels[level] = Encoded(tensors[f"{level}/dense"], tokens)
        built_in: dict[str, Any] = {name: tensor for name, tensor in tensors.items() if "/" not in name}
        batch = replace(self.example, **built_in, inputs=replace(self.example.inputs, **levels))
        return self.model.network.logits(batch, self.model.vectors(batch)).sigmoid()
