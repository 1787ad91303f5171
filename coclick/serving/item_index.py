"""A release's items, indexed so that looking up a request's few hundred takes a fraction of a millisecond."""

from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, pairwise, repeat
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.serving.responses import Profile
from coclick.spec.feature_views import VIEWS
from coclick.spec.features import Feature, identifier_of
from coclick.utils.arrow import Index, as_array

CACHE_BATCH = 2000


class SharedList(list[str]):
    """A read-only list that responses share: copying two hops, some 9,000 ids, would double a lookup's time."""

    __slots__ = ()

    def _reject_change(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A list of neighbours is shared between lookups. Change a copy: list(neighbors).")

    append = clear = extend = insert = pop = remove = reverse = sort = _reject_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


NO_NEIGHBORS = SharedList()


class ItemIndex:
    def __init__(self, table: pa.Table, features: Iterable[Feature] = ()) -> None:
        self.table, self.features = table, [feature for feature in features if feature.entity == "item"]
        self.index = Index(as_array(table["item_id"]))
        self._ids = np.array(list(self.index.rows_by_value), object)
        # An extra row of nulls represents any unknown item.
        profiles = table.select([*VIEWS["item_profile"].features, *(feature.column for feature in self.features)])
        profiles = pa.concat_tables([profiles, pa.Table.from_pylist([{}], profiles.schema)])
        # One batch, unless its text is more than Arrow's 2 GiB.
        self._profiles = profiles.combine_chunks().to_batches()
        self._categories: dict[str, np.ndarray] = {}
        self._chunks = table["neighbors"].chunks
        self._chunk_starts = np.cumsum([0, *map(len, self._chunks)])
        self._neighbors: dict[str, list[str]] = {}

    def warm(self) -> None:
        """Build every neighbour list now. Otherwise each is built on first use."""
        if len(self._neighbors) < len(self._ids):
            for start, lists in zip(self._chunk_starts, self._chunks, strict=False):
                self._cache(np.arange(start, start + len(lists)), lists)

    def profiles(self, ids: list[str]) -> list[Profile]:
        rows = self._rows(ids)
        taken = self._profiles[0].take(rows) if len(self._profiles) == 1 else self._take_across_batches(rows)
        columns = [column.to_pylist() for column in taken.columns]
        profiles = list(map(Profile.of, ids, *columns[: len(VIEWS["item_profile"].features)], strict=True))
        for feature, values in zip(self.features, columns[len(VIEWS["item_profile"].features) :], strict=True):
            for profile, value in zip(profiles, values, strict=True):
                profile.add(feature, value)
        return profiles

    def ctrs(self, ids: list[str]) -> list[float]:
        """An unknown item has the overall CTR, which is zero if no page views are logged."""
        return self._ctrs[self._rows(ids)].tolist()

    def categories(self, name: str, ids: list[str]) -> list[str | None]:
        if name not in self._categories:
            values = as_array(pc.map_lookup(self.table["item_categories"], name, "first")).dictionary_encode()
            codes = np.append(values.indices.fill_null(-1), [-1])
            self._categories[name] = np.array([*values.dictionary.to_pylist(), None], object)[codes]
        return self._categories[name][self._rows(ids)].tolist()

    def unknown(self, ids: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filterfalse(self.index.rows_by_value.__contains__, ids)))

    @cached_property
    def attribute_types(self) -> dict[str, tuple[str, str | None, str]]:
        """By an attribute's plain name: its column, its key if that column is a map, and its type."""
        types: dict[str, tuple[str, str | None, str]] = {}
        for column, type_name in (("item_categories", "categorical"), ("item_numbers", "numeric")):
            keys = {key for maps in self.table[column].chunks for key in maps.keys.unique().to_pylist()}
            types |= {identifier_of(key): (column, key, type_name) for key in keys}
        return types | {each.name: (each.column, None, each.type) for each in self.features if each.source == "items"}

    @cached_property
    def _ctrs(self) -> np.ndarray:
        clicks, impressions = (pc.sum(self.table[f"item_{name}"]).as_py() for name in ("clicks", "impressions"))
        overall = clicks / impressions if impressions else 0.0
        return np.append(self.table["item_ctr"].fill_null(overall).to_numpy(), overall)

    def _rows(self, ids: list[str]) -> np.ndarray:
        return np.fromiter(map(self.index.rows_by_value.get, ids, repeat(len(self._ids))), np.int64, len(ids))

    def ids(self, rows: np.ndarray) -> list[str]:
        return self._ids[rows].tolist()

    def first(self, count: int) -> list[str]:
        return self._ids[:count].tolist()

    def _take_across_batches(self, rows: np.ndarray) -> pa.Table:
        """Table.take() would first concatenate the batches."""
        table = pa.Table.from_batches(self._profiles)
        return pa.concat_tables([table.slice(0, 0), *(table.slice(row, 1) for row in rows)])

    def neighbors(self, ids: Iterable[str]) -> dict[str, list[str]]:
        get_cached = self._neighbors.get
        neighbors: dict[str, Any] = {item: get_cached(item) for item in ids}
        if missing := [item for item, cached in neighbors.items() if cached is None]:
            if rows := sorted(row for row in map(self.index.rows_by_value.get, missing) if row is not None):
                by_chunk = np.split(rows, np.searchsorted(rows, self._chunk_starts[1:-1]))
                chunks = zip(by_chunk, self._chunk_starts, self._chunks, strict=False)
                taken = [lists.take(chunk_rows - start) for chunk_rows, start, lists in chunks if len(chunk_rows)]
                self._cache(np.array(rows), pa.concat_arrays(taken))
            neighbors |= {item: get_cached(item, NO_NEIGHBORS) for item in missing}
        return neighbors

    def _cache(self, rows: np.ndarray, lists: pa.Array) -> None:
        """The lists share one string object for each id."""
        bounds = lists.offsets.to_numpy() - lists.offsets[0].as_py()
        neighbor_rows = self.index.find(lists.flatten())
        # In batches, so that requests on other threads can take the GIL.
        for first in range(0, len(rows), CACHE_BATCH):
            offsets = bounds[first : first + CACHE_BATCH + 1]
            ids = self._ids[neighbor_rows[offsets[0] : offsets[-1]]].tolist()
            built = (SharedList(ids[start:end]) for start, end in pairwise((offsets - offsets[0]).tolist()))
            self._neighbors.update(zip(self._ids[rows[first : first + CACHE_BATCH]].tolist(), built, strict=True))
