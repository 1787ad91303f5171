"""Splitting queries into terms. Both patterns are RE2, which DuckDB (sessions) and Arrow (model inputs) share."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.utils.arrow import Column, as_array

# Scripts written without spaces, where each character is a term.
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
SEPARATORS = r"[^\p{L}\p{M}\p{N}]+"
# The same for lower-case ASCII. It compiles a hundred times faster, and Arrow compiles a pattern on each call.
ASCII_SEPARATORS = "[^a-z0-9]+"


def query_terms(queries: Column) -> tuple[pa.Array, np.ndarray]:
    """All the queries' terms as one flat array, and the number of terms in each query."""
    if len(queries) == 1:
        terms = terms_of(queries[0].as_py() or "")
        return pa.array(terms, pa.string()), np.array([len(terms)])
    return _split(queries)


def terms_of(query: str) -> list[str]:
    if query.isascii():
        return list(filter(None, re.split(ASCII_SEPARATORS, query.lower())))
    return _split(pa.array([query]))[0].to_pylist()


def _split(queries: Column) -> tuple[pa.Array, np.ndarray]:
    distinct = as_array(queries).fill_null("").dictionary_encode()
    texts = pc.utf8_lower(distinct.dictionary)
    if pc.all(pc.string_is_ascii(texts)).as_py():
        tokens = pc.split_pattern_regex(texts, ASCII_SEPARATORS)
    else:
        tokens = pc.split_pattern_regex(pc.replace_substring_regex(texts, UNSPACED, r" \1 "), SEPARATORS)
    tokens = tokens.take(distinct.indices)
    is_term = pc.not_equal(tokens.flatten(), "")
    query_rows = pc.list_parent_indices(tokens).filter(is_term).to_numpy()
    return tokens.flatten().filter(is_term), np.bincount(query_rows, minlength=len(tokens))
