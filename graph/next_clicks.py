"""The chance that an item is a user's next click: a mixture of their clicks' edges and the item's popularity."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

type Edges = tuple[Sequence[str], Sequence[int]]  # one item's neighbours, and their weights

# Taken off each edge's weight, since a single co-click is mostly chance.
DISCOUNT = 0.75
# Added to an item's total weight, so that one with few edges says little.
SMOOTHING = 5
# The graph's share of the mixture, until there are two days to fit it on.
DEFAULT_GRAPH_SHARE = 0.5


def edge_chances(clicks: Sequence[Edges]) -> dict[str, float]:
    """By neighbour. They sum to less than 1, and the rest goes to the popular items."""
    chances: dict[str, float] = defaultdict(float)
    for neighbors, weights in clicks:
        total = (sum(weights) + SMOOTHING) * len(clicks)
        for neighbor, weight in zip(neighbors, weights, strict=True):
            chances[neighbor] += (weight - DISCOUNT) / total
    return chances


def mixture(
    graph_share: float, by_edges: np.ndarray, edge_total: np.ndarray | float, popularity: np.ndarray
) -> np.ndarray:
    """`edge_total` is the sum of the user's edge_chances()."""
    return graph_share * by_edges + (1 - graph_share * edge_total) * popularity


def fit_graph_share(by_edges: np.ndarray, edge_totals: np.ndarray, popularity: np.ndarray) -> float:
    """From those three for each of some clicks. Items clicked together need not be what a user clicks on another day.

    The likeliest share is squared, since a short list of the best items also picks up the edges' noise.
    """
    if not len(by_edges):
        return DEFAULT_GRAPH_SHARE
    shares = np.geomspace(0.03, 0.95, 16).tolist()
    return max(shares, key=lambda share: np.log(mixture(share, by_edges, edge_totals, popularity)).sum()) ** 2


def popularity_of(clicks: np.ndarray, edge_weights: np.ndarray) -> np.ndarray:
    """Each item's share. Without page views no click is counted, and the sums of the edges' weights stand in."""
    counts = (clicks if clicks.any() else edge_weights) + 0.5
    return counts / counts.sum()
