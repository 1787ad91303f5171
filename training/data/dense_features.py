"""Dense features from a page's click history. Networks learn such counts slowly, and they are cheap to compute.

Items are rows of the catalog. Shapes: P pages, T shown items a page, S clicks of history.
"""

import torch
from torch import Tensor

from coclick.training.encoding import PADDING, STATISTICS, UNKNOWN, Catalog, take
from coclick.training.nn.static import is_static

PAGE_FEATURES = 2 * STATISTICS + 5
ROW_FEATURES = STATISTICS + 5

HOUR = 3600
SESSION_GAP = HOUR / 2


def page_features(user_statistics: Tensor, history: Tensor, ages: Tensor, catalog: Catalog) -> Tensor:
    """The user's statistics, the clicked items' mean statistics, and the user's recent activity."""
    is_click = history != PADDING
    click_sums = take(catalog.statistics, history).sum(1)
    recent = torch.stack([ages >= 0, ages < HOUR, ages < 24 * HOUR, ages < ages[:, :1] + SESSION_GAP], dim=2)
    counts = (recent & is_click[..., None]).sum(1)
    # Padding has the age 0, so it opens no gap.
    visits = 1 + (ages[:, 1:] - ages[:, :-1] > SESSION_GAP).sum(1, keepdim=True)
    activity = torch.cat([counts.float(), counts[:, :1] / visits], dim=1).log1p() / 2
    return torch.cat([user_statistics, click_sums / click_sums[:, :1].clamp(min=1), activity], dim=1)


def row_features(targets: Tensor, history: Tensor, catalog: Catalog, with_co_clicks: bool) -> Tensor:
    """The item's statistics, and how many clicks were on it, on similar items, and on its graph neighbours."""
    counts = [_matches(targets, history) * (targets > UNKNOWN)]
    if with_co_clicks:
        # Only the top few neighbours are kept, so the two directions give different counts.
        neighbors = take(catalog.neighbors, targets)
        counts.append((_matches(neighbors.flatten(1), history).view_as(neighbors) * (neighbors > UNKNOWN)).sum(2))
        counts.append(_matches(targets, take(catalog.neighbors, history).flatten(1)) * (targets > UNKNOWN))
    else:
        counts += [torch.zeros_like(counts[0])] * 2
    similarity = _similarity(targets, history, catalog)
    return torch.cat([take(catalog.statistics, targets), torch.stack(counts, 2).log1p(), similarity], dim=2)


def _similarity(targets: Tensor, history: Tensor, catalog: Catalog) -> Tensor:
    """The share of the clicks that have each of the item's attributes: its mean and its maximum, [P, T, 2]."""
    if catalog.bags.shape[1] == 1:
        return catalog.statistics.new_zeros(*targets.shape, 2)
    # The first field is the id, where two unknown items must not count as a match.
    shown, clicked = (take(catalog.bags, items)[..., 1:].transpose(1, 2) for items in (targets, history))
    matches = _matches(shown.flatten(0, 1), clicked.flatten(0, 1)).view(shown.shape)
    shares = 3 * matches / ((history != PADDING).sum(1) + 2)[:, None, None]
    return torch.stack([shares.mean(1), shares.amax(1)], dim=2)


def _matches(values: Tensor, pool: Tensor) -> Tensor:
    """How often each of values [B, M] occurs in its row of pool [B, N]."""
    if is_static():
        return (values[:, :, None] == pool[:, None]).float().sum(2)
    # Compared straight into integers, since summing booleans would first copy them.
    equal = values.new_empty(*values.shape, pool.shape[1])
    return torch.eq(values[:, :, None], pool[:, None], out=equal).sum(2, dtype=equal.dtype)
