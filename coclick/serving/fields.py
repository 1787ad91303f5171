"""The fields that a request brings: one value for its page, or one for each of its items."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from coclick.errors import BadRequest
from coclick.feature_types import feature_type
from coclick.spec.features import Feature, identifier_of

MAX_FIELDS, MAX_NAME_LENGTH = 500, 200
ARGUMENTS = {"request": "request", "impression": "item_fields"}


@dataclass(frozen=True)
class Fields:
    """Both are by the feature's column, and leave out a field whose value is None."""

    values: dict[str, Any]
    names: dict[str, str]  # as the request spelt them

    @classmethod
    def of(cls, request: Mapping[str, Any] | None, item_fields: Mapping[str, Any] | None, items: int) -> Fields:
        fields = cls({}, {})
        for entity, given in (("request", request), ("impression", item_fields)):
            if given is not None and not (isinstance(given, Mapping) and len(given) <= MAX_FIELDS):
                raise BadRequest(f"{ARGUMENTS[entity]} must be a dict of at most {MAX_FIELDS} fields, by name.")
            for name, value in given.items() if given else ():
                if (column := _column(entity, name)) in fields.names:
                    raise BadRequest(f"{ARGUMENTS[entity]} has both {fields.names[column]!r} and {name!r}. Give one.")
                if value is not None:
                    fields.values[column] = value if entity == "request" else _one_for_each(name, value, items)
                    fields.names[column] = name
        return fields

    def read(self, features: Iterable[Feature]) -> dict[str, Any]:
        """Those of these fields that were given, as ingest would have stored them."""
        values = {}
        for feature in features:
            if (given := self.values.get(feature.column)) is None:
                continue
            coerce = feature_type(feature.type).coerce
            try:
                if feature.entity == "request":
                    values[feature.column] = coerce(given)
                else:
                    values[feature.column] = [None if value is None else coerce(value) for value in given]
            except ValueError as error:
                raise BadRequest(f"{ARGUMENTS[feature.entity]}: {feature.name} must be {error}.") from None
        return values

    def missing(self, features: Iterable[Feature]) -> list[str]:
        return [feature.name for feature in features if feature.column not in self.values]

    def ignored(self, features: Iterable[Feature]) -> list[str]:
        columns = {feature.column for feature in features}
        return [name for column, name in self.names.items() if column not in columns]


@lru_cache(4096)
def _column(entity: str, name: Any) -> str:
    if not (isinstance(name, str) and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise BadRequest(f"A name in {ARGUMENTS[entity]} must be text of at most {MAX_NAME_LENGTH} characters.")
    return f"{entity}_{identifier_of(name)}"


def _one_for_each(name: str, values: Any, items: int) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    if not is_list or len(listed := list(islice(values, items + 1))) != items:
        raise BadRequest(f"item_fields: {name} must be a list with one value for each of the {items:,} items.")
    return listed
