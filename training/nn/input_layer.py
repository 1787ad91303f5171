"""The weights that bring a model's declared inputs into the first layer of its MLP, and into its items' vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.training.arrays import Encoded
from coclick.training.inputs.encoder import InputEncoder


class InputLayer(nn.Module):
    """The weights of dense values start at zero, so a value that never varies does nothing."""

    def __init__(self, dense: int, vectors: int, outputs: int) -> None:
        super().__init__()
        drawn = torch.randn(outputs, vectors) / (3 * vectors) ** 0.5
        self.weight = nn.Parameter(torch.cat([torch.zeros(outputs, dense), drawn], dim=1))

    def forward(self, encoded: Encoded, vectors: dict[str, Tensor]) -> Tensor:
        parts = [encoded.dense, *(vectors[column] for column in encoded.tokens)]
        return F.linear(torch.cat(parts, dim=-1) if encoded.tokens else encoded.dense, self.weight)


def input_layers(encoder: InputEncoder, width: int, hidden: int) -> nn.ModuleDict:
    """Only those that have inputs, so a model that has none keeps the weights that it was saved with."""
    shapes = {
        "page": (len(encoder.page_owners), width * len(encoder.page.with_tokens), hidden),
        "row": (len(encoder.row_owners), width * len(encoder.row.with_tokens + encoder.content.with_tokens), hidden),
        "content": (len(encoder.content.owners), 0, width),
    }
    return nn.ModuleDict({name: InputLayer(*shape) for name, shape in shapes.items() if any(shape[:2])})
