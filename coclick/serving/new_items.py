"""Items that servers were sent with their attributes, and that the release does not have yet."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import orjson

from coclick.errors import BadRequest
from coclick.feature_types import feature_type
from coclick.online.base import OnlineStore
from coclick.serving.item_index import ItemIndex
from coclick.spec.features import identifier_of


class NewItems(dict[str, dict[str, Any]]):
    """By id: the item's row, with those columns of item_features that its attributes give."""

    @classmethod
    def read(cls, store: OnlineStore, index: ItemIndex, ids: Iterable[str]) -> NewItems:
        items = cls()
        for item, stored in store.clicks.items(unknown).items() if (unknown := index.unknown(ids)) else ():
            items[item] = {"item_id": item, "item_categories": {}, "item_numbers": {}}
            for name, value in orjson.loads(stored).items():
                # It was valid for the release that was live when it was sent.
                with suppress(ValueError):
                    _set_attribute(items[item], index, name, value)
        return items

    def categories(self, name: str, ids: list[str], released: list[str | None]) -> list[str | None]:
        """A categorical attribute of these items, given the release's values."""
        if not self:
            return released
        pairs = zip(ids, released, strict=True)
        return [self[item]["item_categories"].get(name) if item in self else value for item, value in pairs]


def store_items(store: OnlineStore, index: ItemIndex, attributes: Mapping[str, Mapping[str, Any]]) -> None:
    """`attributes` are by item id. If one has the wrong type, none is stored."""
    for item, values in attributes.items():
        for name, value in values.items():
            try:
                _set_attribute({"item_categories": {}, "item_numbers": {}}, index, name, value)
            except ValueError as error:
                raise BadRequest(f"The {name} of item {item[:50]!r} must be {error}.") from None
    store.clicks.add_items({item: orjson.dumps(values) for item, values in attributes.items()})


def _set_attribute(row: dict[str, Any], index: ItemIndex, name: str, value: Any) -> None:
    """It gets the type that it has in the release. One that no released item has is ignored."""
    column, key, type_name = index.attribute_types.get(identifier_of(name), ("", None, ""))
    if column and value is not None and (value := feature_type(type_name).coerce(value)) is not None:
        (row[column] if key else row)[key or column] = value
