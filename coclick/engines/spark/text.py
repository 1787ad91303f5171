"""Letter case and regular expressions, spelled out character by character as DuckDB has them.

Java has other names for Unicode's classes, another version of Unicode, and a `lower` that looks at a letter's
neighbours, so none of these is left to it.
"""

import re
from functools import cache

import duckdb

from coclick.engines.spark.dialect import NotPortable

_CODES = "SELECT unnest(list_concat(range(55296), range(57344, 1114112))) AS code"  # all but the surrogates
_CHARACTERS = f"(SELECT code, chr(code::INT) AS letter FROM ({_CODES}))"
_CLASS = r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\\[pP]\{\^?\w+\}|\\[dDsSwW]|\."
_SAME_IN_JAVA = r"\(\?:|\((?!\?)|[)|^]|(?:[*+?]|\{\d+(?:,\d*)?\})\??|\\[^\w\s]|[^\\(\[{$]"
# Java tries a class's ranges one by one, so they are put in blocks that it can skip.
_RANGES_PER_BLOCK = 24


@cache
def letter_cases() -> tuple[str, str]:
    """The characters that `lower` changes, and what each becomes."""
    pairs = _fetch(f"SELECT letter, lower(letter) AS small FROM {_CHARACTERS} WHERE letter <> small ORDER BY code")
    return "".join(capital for capital, _ in pairs), "".join(small for _, small in pairs)


@cache
def java_pattern(pattern: str) -> str:
    # The engines advance past an empty match in different ways.
    if _fetch("SELECT regexp_matches('', ?)", pattern)[0][0]:
        raise NotPortable(pattern)
    parts = re.findall(f"({_CLASS})|({_SAME_IN_JAVA})|(.)", pattern, re.DOTALL)
    if any(unknown for _, _, unknown in parts):
        raise NotPortable(pattern)
    return "".join(verbatim or _java_class(members) for members, verbatim, _ in parts)


def java_replacement(replacement: str) -> str:
    return re.sub(r"\\(\d)|\\\\|\$|\d", lambda match: f"${match[1]}" if match[1] else f"\\{match[0][0]}", replacement)


def _java_class(members: str) -> str:
    matching = f"SELECT code, code - row_number() OVER (ORDER BY code) AS run FROM {_CHARACTERS}"
    runs = f"SELECT min(code), max(code) FROM ({matching} WHERE regexp_matches(letter, ?)) GROUP BY run ORDER BY 1"
    ranges = _fetch(runs, members)

    def escape(*spans: tuple[int, int]) -> str:
        return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in spans)

    blocks = [ranges[start : start + _RANGES_PER_BLOCK] for start in range(0, len(ranges), _RANGES_PER_BLOCK)]
    return "[" + "".join(f"[{escape((block[0][0], block[-1][1]))}&&[{escape(*block)}]]" for block in blocks) + "]"


def _fetch(query: str, *values: str) -> list[tuple]:
    with duckdb.connect() as connection:
        return connection.execute(query, values).fetchall()
