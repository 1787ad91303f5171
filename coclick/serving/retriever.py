"""Candidates for a user from a release's graph and its most clicked items."""

from collections.abc import Collection

import numpy as np

from coclick.errors import Unavailable
from coclick.graph.next_clicks import edge_chances, mixture, popularity_of
from coclick.serving.item_index import ItemIndex
from coclick.utils.arrow import as_array, to_floats


class Retriever:
    def __init__(self, items: ItemIndex, graph_share: float) -> None:
        if "neighbor_weights" not in items.table.column_names:
            raise Unavailable("This release has no edge weights, since version 0.2.0 made it. Run `coclick run`.")
        self.items, self.graph_share, weights = items, graph_share, as_array(items.table["neighbor_weights"])
        self._offsets, self._weights = weights.offsets.to_numpy(), weights.values.to_numpy()
        totals = np.diff(np.append(0, self._weights.cumsum())[self._offsets])
        self._popularity = popularity_of(np.nan_to_num(to_floats(items.table["item_clicks"])), totals)
        self._most_popular = np.argsort(-self._popularity, kind="stable")

    def similar(self, item: str, count: int | None = None) -> tuple[list[str], list[int]]:
        if (row := self.items.index.rows_by_value.get(item)) is None:
            return [], []
        weights = self._weights[self._offsets[row] : self._offsets[row + 1]]
        return self.items.neighbors([item])[item][:count], weights[:count].tolist()

    def candidates(self, history: list[str], count: int, excluded: Collection[str]) -> list[str]:
        """The items that are likeliest to be clicked next."""
        chances, excluded = edge_chances(list(map(self.similar, history))), set(excluded)
        popular = self.items.ids(self._most_popular[: count + len(excluded)])
        pool = [item for item in dict.fromkeys([*popular, *chances]) if item not in excluded]
        by_edges, popularity = (
            np.array([chances[item] for item in pool]),
            self._popularity[self.items.index.find_listed(pool)],
        )
        scores = mixture(self.graph_share, by_edges, sum(chances.values()), popularity)
        return [pool[slot] for slot in np.argsort(-scores, kind="stable")[:count].tolist()]
