"""A release's items, laid out so that a request's few hundred are found in a fraction of a millisecond."""

from collections.abc import Iterable
from itertools import pairwise, repeat
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from coclick.serving.responses import Profile
from coclick.spec.feature_views import VIEWS
from coclick.utils.arrow import Index, as_array

FILLED_AT_ONCE = 2000


class SharedList(list[str]):
    """A list that every answer shares: two hops are some 9,000 ids, and copying them would double a lookup's time."""

    __slots__ = ()

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise TypeError("A list of neighbours is shared between lookups. Change a copy: list(neighbors).")

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


NO_NEIGHBORS = SharedList()


class ItemIndex:
    def __init__(self, table: pa.Table) -> None:
        self._index = Index(as_array(table["item_id"]))
        self._ids = np.array(list(self._index.places), object)
        # One more row, all null, stands for any unknown item.
        profiles = table.select(VIEWS["item_profile"].features)
        profiles = pa.concat_tables([profiles, pa.Table.from_pylist([{}], profiles.schema)])
        # One batch, unless its text is more than Arrow's 2 GiB.
        self._profiles = profiles.combine_chunks().to_batches()
        self._stored = table["neighbors"].chunks
        self._starts = np.cumsum([0, *map(len, self._stored)])
        self._neighbors: dict[str, list[str]] = {}

    def warm(self) -> None:
        """Make every list of neighbours now. Otherwise each is made when it is first asked for."""
        if len(self._neighbors) < len(self._ids):
            for start, lists in zip(self._starts, self._stored, strict=False):
                self._keep(np.arange(start, start + len(lists)), lists)

    def profiles(self, ids: list[str]) -> list[Profile]:
        rows = np.fromiter(map(self._index.places.get, ids, repeat(len(self._ids))), np.int64, len(ids))
        found = self._profiles[0].take(rows) if len(self._profiles) == 1 else self._take_apart(rows)
        return list(map(Profile.of, ids, *(column.to_pylist() for column in found.columns)))

    def first(self, count: int) -> list[str]:
        return self._ids[:count].tolist()

    def _take_apart(self, rows: np.ndarray) -> pa.Table:
        """A table's own take() would first join its batches."""
        table = pa.Table.from_batches(self._profiles)
        return pa.concat_tables([table.slice(0, 0), *(table.slice(row, 1) for row in rows)])

    def neighbors(self, ids: Iterable[str]) -> dict[str, list[str]]:
        made = self._neighbors.get
        found: dict[str, Any] = {item: made(item) for item in ids}
        if missing := [item for item, each in found.items() if each is None]:
            if rows := sorted(row for row in map(self._index.places.get, missing) if row is not None):
                by_chunk = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
                chunks = zip(by_chunk, self._starts, self._stored, strict=False)
                taken = [lists.take(own - start) for own, start, lists in chunks if len(own)]
                self._keep(np.array(rows), pa.concat_arrays(taken))
            found |= {item: made(item, NO_NEIGHBORS) for item in missing}
        return found

    def _keep(self, rows: np.ndarray, lists: pa.Array) -> None:
        """Each id is one object, however many lists it is in."""
        bounds = lists.offsets.to_numpy() - lists.offsets[0].as_py()
        places = self._index.find(lists.flatten())
        # In steps, so that requests on other threads get their turn.
        for first in range(0, len(rows), FILLED_AT_ONCE):
            part = bounds[first : first + FILLED_AT_ONCE + 1]
            ids = self._ids[places[part[0] : part[-1]]].tolist()
            made = (SharedList(ids[start:end]) for start, end in pairwise((part - part[0]).tolist()))
            self._neighbors.update(zip(self._ids[rows[first : first + FILLED_AT_ONCE]].tolist(), made, strict=True))
