"""Graph vectors: random signs for each item, spread over its neighbours. They need no training.

Two items' vectors have a high cosine if their neighbourhoods overlap. Shapes: N items, K neighbours.
"""

import mmh3
import numpy as np

WIDTH, HOPS = 64, 2
# So many items' neighbours stay in the processor's cache.
BLOCK_ITEMS = 256


def graph_vectors(ids: list[str | None], neighbors: np.ndarray, weights: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """[N, WIDTH], from `neighbors` [N, K] as rows and their edges' `weights`. A row with no id is zero."""
    hashes = b"".join(mmh3.hash_bytes(item or "")[: WIDTH // 8] for item in ids)
    signs = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(len(ids), WIDTH).astype(np.float32) * 2 - 1
    vectors = signs * np.array([item is not None for item in ids], np.float32)[:, None] / WIDTH**0.5
    # A popular neighbour says less about an item. The heaviest neighbour counts as much as the item itself.
    weights = (weights / np.sqrt(1 + clicks[neighbors])).astype(np.float32)
    weights /= weights.max(1, keepdims=True).clip(min=1e-9)
    for _ in range(HOPS):
        spread = vectors.copy()
        for first in range(0, len(ids), BLOCK_ITEMS):
            block = slice(first, first + BLOCK_ITEMS)
            spread[block] += (weights[block, None] @ vectors.take(neighbors[block], axis=0))[:, 0]
        vectors = spread / np.sqrt(np.einsum("ij,ij->i", spread, spread)).clip(min=1e-9)[:, None]
    return vectors.astype(np.float16)
