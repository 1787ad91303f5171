"""Nested fields, each a column named by its path: `user.id`, or `items.id` for the ids of a list of objects."""

from collections.abc import Iterator
from dataclasses import dataclass

from coclick.engines.sql import literal


@dataclass(frozen=True, order=True)
class Field:
    keys: tuple[str, ...]
    # Where `keys` lead to a list of objects, the keys within each.
    inner: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.keys + self.inner)

    @property
    def pointer(self) -> str:
        return _pointer(self.keys)

    def text(self, found: str, holder: str) -> str:
        """An expression for its text, given what json_extract_string `found` at its pointer in the JSON `holder`."""
        if self.inner:
            within = f"[json_extract(each, {_pointer(self.inner)}) FOR each IN json_extract({found}, '$[*]')]"
            return f"CASE WHEN starts_with({found}, '[') THEN try(to_json({within})::VARCHAR) END"
        # pandas writes whole numbers as floats once a column has a gap; item 7 must not become 7.0.
        is_float = f"json_type({holder}, {self.pointer}) = 'DOUBLE'"
        return f"CASE WHEN NOT ends_with({found}, '.0') THEN {found} WHEN {is_float} THEN {found}[:-3] ELSE {found} END"


def fields(structure: object, keys: tuple[str, ...] = ()) -> Iterator[Field]:
    """The fields of a structure as json_structure() gives it."""
    match structure:
        case dict() if structure or not keys:
            for key, value in structure.items():
                yield from fields(value, (*keys, key))
        case [dict() as element] if element:
            yield from (Field(keys, each.keys) for each in fields(element) if not each.inner)
        case _:
            yield Field(keys)


def _pointer(keys: tuple[str, ...]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
