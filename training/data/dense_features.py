"""The statistical inputs that come of a page's history. Networks learn such counts slowly, and they are cheap to give.

Items are rows of the catalog. Shapes: P pages, T shown items a page, S clicks of history.
"""

import torch
from torch import Tensor

from coclick.training.encoding import PADDING, STATISTICS, UNKNOWN, Catalog, take

PAGE_FEATURES = 2 * STATISTICS + 5
ROW_FEATURES = STATISTICS + 5

HOUR = 3600
SESSION_GAP = HOUR / 2


def page_features(user_statistics: Tensor, history: Tensor, ages: Tensor, catalog: Catalog) -> Tensor:
    """The user's statistics, the mean of those of the items clicked, and how busy the user has been."""
    is_click = history != PADDING
    of_clicks = take(catalog.statistics, history).sum(1)
    recent = torch.stack([ages >= 0, ages < HOUR, ages < 24 * HOUR, ages < ages[:, :1] + SESSION_GAP], dim=2)
    counts = (recent & is_click[..., None]).sum(1)
    # Padding has the age 0, so it opens no gap.
    visits = 1 + (ages.diff(dim=1) > SESSION_GAP).sum(1, keepdim=True)
    activity = torch.cat([counts, counts[:, :1] / visits], dim=1).log1p() / 2
    return torch.cat([user_statistics, of_clicks / of_clicks[:, :1].clamp(min=1), activity], dim=1)


def row_features(targets: Tensor, history: Tensor, catalog: Catalog, with_co_clicks: bool) -> Tensor:
    """The item's statistics, and how many clicks were on it, on its like, and on its neighbours in the graph."""
    # [P, T, fields] counts. The first field is the id, and there an unknown item may not match another.
    own, clicked = take(catalog.bags, targets), take(catalog.bags, history)
    alike = _matches(own.mT.flatten(0, 1), clicked.mT.flatten(0, 1)).view(len(own), -1, own.shape[1]).mT
    shares = 3 * alike / ((history != PADDING).sum(1) + 2)[:, None, None]
    shares[..., 0] = 0
    counts = [_matches(targets, history) * (targets > UNKNOWN)]
    if with_co_clicks:
        # A neighbour table is cut to the top few, so each way round tells something else.
        around = take(catalog.neighbors, targets)
        counts.append((_matches(around.flatten(1), history).view_as(around) * (around > UNKNOWN)).sum(2))
        counts.append(_matches(targets, take(catalog.neighbors, history).flatten(1)) * (targets > UNKNOWN))
    else:
        counts += [torch.zeros_like(counts[0])] * 2
    likeness = [shares.sum(2) / max(shares.shape[2] - 1, 1), shares.amax(2)]
    return torch.cat(
        [take(catalog.statistics, targets), torch.stack(counts, 2).log1p(), torch.stack(likeness, 2)], dim=2
    )


def _matches(wanted: Tensor, among: Tensor) -> Tensor:
    """How often each of wanted [B, M] is in its row of among [B, N]."""
    # Compared straight into integers, since summing booleans would first copy them.
    equal = wanted.new_empty(*wanted.shape, among.shape[1])
    return torch.eq(wanted[:, :, None], among[:, None], out=equal).sum(2, dtype=equal.dtype)
