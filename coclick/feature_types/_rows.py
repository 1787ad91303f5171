"""The rows that are being encoded, and how an item's value compares with the others of its page.

Shapes: N rows, K columns. NaN is a missing value, and is compared with nothing.
"""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Rows:
    times: np.ndarray  # [N] of each row's request, in epoch milliseconds
    sizes: np.ndarray | None = None  # the number of rows of each page, if the rows are shown items
    # For a column that is compared with other values than its page's: those values, and how many each page has.
    references: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """[N, K] values minus their page's mean."""
        assert self.sizes is not None
        sizes, is_known = self.sizes[self.sizes > 0], values == values
        starts = sizes.cumsum() - sizes
        sums = np.add.reduceat(np.where(is_known, values, 0), starts)
        return values - (sums / np.add.reduceat(is_known, starts, dtype=values.dtype)).repeat(sizes, axis=0)

    def standings(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's rank, from -0.5 to 0.5, and its z-score among its page's values or references. Both [N, K]."""
        assert self.sizes is not None
        pages, columns = np.arange(len(self.sizes)), values.shape[1]
        # One group for each column and page, so that all are ranked by one sort.
        groups = pages.repeat(self.sizes)[:, None] + len(pages) * np.arange(columns)
        pool_groups, pool = groups.ravel("F"), values.ravel("F")
        if self.references:
            parts = [self.references.get(column, (values[:, column], self.sizes)) for column in range(columns)]
            pool_groups = np.arange(len(pages) * columns).repeat(np.concatenate([sizes for _, sizes in parts]))
            pool = np.concatenate([part for part, _ in parts])
        pool_groups, pool = pool_groups[pool == pool], pool[pool == pool]

        counts = np.bincount(pool_groups, minlength=len(pages) * columns)
        means = np.bincount(pool_groups, pool, len(counts)) / counts
        variances = np.bincount(pool_groups, (pool - means[pool_groups]) ** 2, len(counts)) / counts
        # The second term keeps the rounding error of equal values from looking like a difference.
        scores = (values - means[groups]) / (np.sqrt(variances) + 1e-9 * np.abs(means))[groups]

        # Complex numbers sort by their real part, and then by their imaginary part.
        ordered, keys = np.sort(pool_groups + 1j * pool, kind="stable"), groups + 1j * values
        middles = (ordered.searchsorted(keys, "left") + ordered.searchsorted(keys, "right")) / 2
        ranks = (middles - (counts.cumsum() - counts)[groups]) / counts[groups] - 0.5
        return np.where(values == values, ranks, np.nan), scores
