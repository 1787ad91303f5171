"""Nested fields, each a column named by its path: `user.id`, or `items.id` for the ids of a list of objects."""

from collections.abc import Iterator
from dataclasses import dataclass

from coclick.spec.queries import literal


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

    def text(self, value: str, document: str) -> str:
        """An expression for its text, given the `value` of json_extract_string at its pointer in `document`."""
        if self.inner:
            within = f"[json_extract(each, {_pointer(self.inner)}) FOR each IN json_extract({value}, '$[*]')]"
            return f"CASE WHEN starts_with({value}, '[') THEN try(to_json({within})::VARCHAR) END"
        # pandas writes whole numbers as floats once a column has a null; item 7 must not become 7.0.
        is_float = f"json_type({document}, {self.pointer}) = 'DOUBLE'"
        return f"CASE WHEN NOT ends_with({value}, '.0') THEN {value} WHEN {is_float} THEN {value}[:-3] ELSE {value} END"


def fields(structure: object, keys: tuple[str, ...] = ()) -> Iterator[Field]:
    """The fields of a structure as json_structure() gives it."""
    match structure:
        case dict() if structure or not keys:
            for key, value in structure.items():
                yield from fields(value, (*keys, key))
        case [dict() as element] if element:
            yield from (Field(keys, child.keys) for child in fields(element) if not child.inner)
        case _:
            yield Field(keys)


def _pointer(keys: tuple[str, ...]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
