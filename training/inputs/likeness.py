"""How much an item's content is like that of the user's clicks. It needs no training, so it holds for a new item too.

Shapes: P pages, T shown items a page, S clicks of history, L tokens of a value, K numbers of a vector.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from coclick.training.arrays import Encoded
from coclick.training.encoding import take
from coclick.training.inputs.encoder import InputEncoder
from coclick.training.nn.static import is_exporting

SCALE = 3


def with_content(encoder: InputEncoder, row: Encoded, shown: Encoded, clicked: Encoded) -> Encoded:
    """A batch's rows, with their items' content and its likeness to that of the clicks."""
    dense = [row.dense, shown.dense]
    for column, tokens in shown.tokens.items():
        missing, known = encoder.missing_rows[column], encoder.token_counts[column]
        dense.append(token_likeness(tokens, clicked.tokens[column], missing, known))
    dense += [vector_likeness(shown.dense[..., part], clicked.dense[..., part]) for part in encoder.vector_slices]
    return Encoded(torch.cat(dense, dim=2), row.tokens | shown.tokens)


def token_likeness(shown: Tensor, clicked: Tensor, missing: int, known: int) -> Tensor:
    """From [P, T, L] and [P, S, L]: the share of the clicks that have each token, as a mean, a maximum and a sum."""
    is_known = (shown != 0) & (shown != missing)
    if is_exporting():
        # ONNX has no binary search, but it scores one page, whose tokens can be counted in one table.
        pool = (clicked.flatten().long() - missing).clamp(min=0)
        by_token = torch.zeros(1 + known).scatter_add(0, pool, torch.ones_like(pool).float())
        counts = take(by_token, (shown - missing).clamp(min=0))
    else:
        pool, tokens = clicked.flatten(1).sort(dim=1).values, shown.flatten(1)
        counts = (torch.searchsorted(pool, tokens, right=True) - torch.searchsorted(pool, tokens)).view_as(shown)
    shares = counts * is_known * (SCALE / ((clicked[..., 0] != 0).sum(1) + 2))[:, None, None]
    total = shares.sum(2)
    return torch.stack([total / is_known.sum(2).clamp(min=1), shares.amax(2), total.log1p()], dim=2)


def vector_likeness(shown: Tensor, clicked: Tensor) -> Tensor:
    """From [P, T, K] and [P, S, K]: the mean cosine with the clicks, the largest, and that with the newest."""
    cosines = F.normalize(shown, dim=2) @ F.normalize(clicked, dim=2).mT
    mean = cosines.sum(2) * (SCALE / ((clicked != 0).any(2).sum(1, keepdim=True) + 2))
    return torch.stack([mean, cosines.amax(2).relu(), cosines[..., 0]], dim=2)
