"""Letter case and regular expressions, spelled out character by character as DuckDB has them.

Java has other names for Unicode's classes, another edition of Unicode, and a `lower` that looks at a letter's
neighbours, so none of these is left to it.
"""

import re
from functools import cache

import duckdb

from coclick.engines.spark.dialect import NotPortable

_CODES = "SELECT unnest(list_concat(range(55296), range(57344, 1114112))) AS code"  # all but the surrogates
_CHARACTERS = f"(SELECT code, chr(code::INT) AS letter FROM ({_CODES}))"
_CLASS = r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\\[pP]\{\^?\w+\}|\\[dDsSwW]|\."
_ALIKE = r"\(\?:|\((?!\?)|[)|^]|(?:[*+?]|\{\d+(?:,\d*)?\})\??|\\[^\w\s]|[^\\(\[{$]"
# Java tries a class's ranges one by one, so they are put in blocks that it can pass over.
_RANGES_A_BLOCK = 24


@cache
def letter_cases() -> tuple[str, str]:
    """The characters that `lower` changes, and what each becomes."""
    pairs = _ask(f"SELECT letter, lower(letter) AS small FROM {_CHARACTERS} WHERE letter <> small ORDER BY code")
    return "".join(capital for capital, _ in pairs), "".join(small for _, small in pairs)


@cache
def java_pattern(pattern: str) -> str:
    # The engines move on from an empty match in different ways.
    if _ask("SELECT regexp_matches('', ?)", pattern)[0][0]:
        raise NotPortable(pattern)
    parts = re.findall(f"({_CLASS})|({_ALIKE})|(.)", pattern, re.DOTALL)
    if any(unknown for _, _, unknown in parts):
        raise NotPortable(pattern)
    return "".join(alike or _java_class(members) for members, alike, _ in parts)


def java_replacement(replacement: str) -> str:
    return re.sub(r"\\(\d)|\\\\|\$|\d", lambda found: f"${found[1]}" if found[1] else f"\\{found[0][0]}", replacement)


def _java_class(members: str) -> str:
    matching = f"SELECT code, code - row_number() OVER (ORDER BY code) AS run FROM {_CHARACTERS}"
    runs = f"SELECT min(code), max(code) FROM ({matching} WHERE regexp_matches(letter, ?)) GROUP BY run ORDER BY 1"
    ranges = _ask(runs, members)

    def spelled(*spans: tuple[int, int]) -> str:
        return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in spans)

    blocks = [ranges[start : start + _RANGES_A_BLOCK] for start in range(0, len(ranges), _RANGES_A_BLOCK)]
    return f"[{''.join(f'[{spelled((block[0][0], block[-1][1]))}&&[{spelled(*block)}]]' for block in blocks)}]"


def _ask(query: str, *values: str) -> list[tuple]:
    with duckdb.connect() as connection:
        return connection.execute(query, values).fetchall()
