"""Dense features from a page's click history. Networks learn such counts slowly, and they are cheap to compute.

Items are rows of the catalog. Shapes: P pages, T shown items a page, S clicks of history.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from coclick.model_inputs import MODEL_INPUTS
from coclick.training.data.vocabulary import NUMBER_BUCKETS
from coclick.training.encoding import PADDING, STATISTICS, UNKNOWN, Catalog, Encoder, take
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


def row_features(lists: Mapping[str, Tensor], catalog: Catalog, encoder: Encoder) -> Tensor:
    """The item's statistics, and how it compares with the clicks, the candidates and the items around the clicks."""
    targets, history, network = lists["targets"], lists["history"], encoder.card.training.network
    counts = [_matches(targets, history) * (targets > UNKNOWN)]
    if encoder.depth and network.adds("co_clicks"):
        # Only the top few neighbours are kept, so the two directions give different counts.
        neighbors = take(catalog.neighbors, targets)
        counts.append((_matches(neighbors.flatten(1), history).view_as(neighbors) * (neighbors > UNKNOWN)).sum(2))
        counts.append(_matches(targets, take(catalog.neighbors, history).flatten(1)) * (targets > UNKNOWN))
    else:
        counts += [torch.zeros_like(counts[0])] * 2
    features = [take(catalog.statistics, targets), torch.stack(counts, 2).log1p()]
    if catalog.bags.shape[1] == 1:
        features.append(catalog.statistics.new_zeros(*targets.shape, 2))
    else:
        shown = _attributes(targets, catalog)
        shares = _shares(shown, _attributes(history, catalog), history)
        features.append(torch.stack([shares.mean(2), shares.amax(2)], dim=2))
        if network.adds("comparisons"):
            features.append(shares)
            if _compares_candidates(encoder):
                candidates = _attributes(lists["candidates"], catalog), lists["candidates"]
                features += [
                    _shares(shown, *candidates),
                    _excess(shown, *candidates, len(_numeric_attributes(encoder))),
                ]
    if network.adds("comparisons") and "context" in encoder.reads:
        around = _matches(targets, lists["context"].flatten(1)) * (targets > UNKNOWN)
        was_passed_over = (around > 0) & (counts[0] == 0)
        features.append(torch.stack([around.log1p(), was_passed_over.float()], dim=2))
    if encoder.has_graph_vectors:
        features.append(_closeness(targets, history, catalog))
    return torch.cat(features, dim=2)


def added_row_features(encoder: Encoder) -> int:
    """How many there are beyond ROW_FEATURES."""
    attributes, numbers = len(encoder.vocabulary.fields_of("item")) - 1, len(_numeric_attributes(encoder))
    compared = attributes + (attributes + numbers) * _compares_candidates(encoder) + 2 * ("context" in encoder.reads)
    return compared * encoder.card.training.network.adds("comparisons") + 3 * encoder.has_graph_vectors


def _compares_candidates(encoder: Encoder) -> bool:
    """Also before any are logged, so that a warm start's weights still fit once they are."""
    return "candidates" in MODEL_INPUTS[encoder.card.name]


def _numeric_attributes(encoder: Encoder) -> list[str]:
    """They are an item's last fields."""
    return [field for field in encoder.vocabulary.fields_of("item") if field in encoder.vocabulary.edges]


def _attributes(items: Tensor, catalog: Catalog) -> Tensor:
    """[P, attributes, items]. The first field is the id, where two unknown items must not count as a match."""
    return take(catalog.bags, items)[..., 1:].transpose(1, 2)


def _shares(shown: Tensor, attributes: Tensor, others: Tensor) -> Tensor:
    """The share of the other items that have each of the item's attributes, [P, T, attributes]."""
    matches = _matches(shown.flatten(0, 1), attributes.flatten(0, 1)).view(shown.shape)
    return (3 * matches / ((others != PADDING).sum(1) + 2)[:, None, None]).transpose(1, 2)


def _excess(shown: Tensor, attributes: Tensor, others: Tensor, numbers: int) -> Tensor:
    """How far each of the item's numbers is above the other items' mean, in buckets, [P, T, numbers]."""
    ours, theirs = (each[:, each.shape[1] - numbers :] for each in (shown, attributes))
    is_other = (others != PADDING)[:, None]
    count = is_other.sum(2, keepdim=True)
    # In integers, since rows of the embedding table can be too large for a float to tell apart.
    excess = count * ours.long() - (theirs.long() * is_other).sum(2, keepdim=True)
    return (excess.float() / (count + 1) / (NUMBER_BUCKETS / 4)).transpose(1, 2)


def _closeness(targets: Tensor, history: Tensor, catalog: Catalog) -> Tensor:
    """The cosines of the item's and the clicks' graph vectors: the largest, their sum of squares and their mean."""
    cosines = take(catalog.graph_vectors, targets).float() @ take(catalog.graph_vectors, history).float().mT
    mean = 3 * cosines.sum(2) / ((history != PADDING).sum(1, keepdim=True) + 2)
    return torch.stack([cosines.relu().amax(2), cosines.relu().square().sum(2).log1p(), mean], dim=2)


def _matches(values: Tensor, pool: Tensor) -> Tensor:
    """How often each of values [B, M] occurs in its row of pool [B, N]."""
    if is_static():
        return (values[:, :, None] == pool[:, None]).float().sum(2)
    # Compared straight into integers, since summing booleans would first copy them.
    equal = values.new_empty(*values.shape, pool.shape[1])
    return torch.eq(values[:, :, None], pool[:, None], out=equal).sum(2, dtype=equal.dtype)
