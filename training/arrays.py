"""Encoded data is in NumPy arrays, which a server can use without PyTorch. Training turns them into tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

# A NumPy array or a tensor.
type Array = Any


@dataclass(frozen=True)
class Encoded:
    """Declared inputs. The dense values of all features share one matrix, so their number hardly adds to the cost."""

    dense: Array  # [..., values]
    tokens: dict[str, Array]  # [..., tokens of a value] rows of the embedding table, by the feature's column

    def map(self, change: Callable[[Array], Array]) -> Encoded:
        return Encoded(change(self.dense), {column: change(rows) for column, rows in self.tokens.items()})

    def named(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}_values": self.dense} | {
            f"{prefix}_tokens/{name}": rows for name, rows in self.tokens.items()
        }

    @classmethod
    def from_named(cls, arrays: dict[str, Array], prefix: str) -> Encoded:
        start = f"{prefix}_tokens/"
        tokens = {name.removeprefix(start): rows for name, rows in arrays.items() if name.startswith(start)}
        return cls(arrays[f"{prefix}_values"], tokens)


class Arrays:
    """A dataclass whose arrays are converted or moved together."""

    def map(self, change: Callable[[Array], Array]) -> Self:
        changed = {name: value.map(change) if isinstance(value, Encoded) else change(value) for name, value in self}
        return replace(self, **changed)  # type: ignore[type-var]

    def __iter__(self) -> Iterator[tuple[str, Array | Encoded]]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))  # type: ignore[arg-type]
        return ((name, value) for name, value in values if isinstance(value, Encoded) or hasattr(value, "shape"))

    def arrays(self) -> list[Array]:
        found: list[Array] = []
        self.map(found.append)
        return found
