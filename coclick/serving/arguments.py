"""Checks of the client's arguments."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

from coclick.errors import BadRequest
from coclick.serving.events import MAX_ITEMS

Id = str | int


def require_text(query: Any) -> None:
    if query is not None and not isinstance(query, str):
        raise BadRequest(f"query must be text, not {type(query).__name__}.")
    try:
        (query or "").encode()
    except UnicodeEncodeError:
        raise BadRequest("query is not valid Unicode.") from None


def require_count(count: Any, limit: int) -> None:
    if isinstance(count, bool) or not (isinstance(count, Integral) and 1 <= int(count) <= limit):
        raise BadRequest(f"count must be a whole number from 1 to {limit:,}.")


def as_ids(values: Iterable[Id], argument: str, limit: int = MAX_ITEMS) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise BadRequest(f"{argument} must be a list of ids, not the single value {values!r}.")
    ids: list[Any] = list(islice(values, limit + 1))
    if len(ids) > limit:
        raise BadRequest(f"{argument} has more ids than the limit of {limit:,}.")
    if set(map(type, ids)) - {str}:
        for value in ids:
            if not isinstance(value, str | Integral):
                raise BadRequest(f"An id must be text or an integer, but {argument} has {value!r}.")
        ids = list(map(str, ids))
    try:
        "".join(ids).encode()
    except UnicodeEncodeError:
        raise BadRequest(f"{argument} has an id that is not valid Unicode.") from None
    return ids
