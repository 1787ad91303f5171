"""What a query term is. Both patterns are RE2, which DuckDB (sessions) and Arrow (model inputs) share."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.utils.arrow import Column, as_array

# Scripts written without spaces, where each character is a term.
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
SEPARATORS = r"[^\p{L}\p{M}\p{N}]+"


def query_terms(queries: Column) -> tuple[pa.Array, np.ndarray]:
    """Every query's terms in a row, and how many each query has."""
    if len(queries) == 1 and (query := queries[0].as_py() or "").isascii():
        # Arrow compiles its patterns on each call, which takes longer than the rest of a request's encoding.
        found = re.findall("[a-z0-9]+", query.lower())
        return pa.array(found, pa.string()), np.array([len(found)])
    distinct = as_array(queries).fill_null("").dictionary_encode()
    spaced = pc.replace_substring_regex(pc.utf8_lower(distinct.dictionary), UNSPACED, r" \1 ")
    words = pc.split_pattern_regex(spaced, SEPARATORS).take(distinct.indices)
    filled = pc.not_equal(words.flatten(), "")
    owners = pc.list_parent_indices(words).filter(filled).to_numpy()
    return words.flatten().filter(filled), np.bincount(owners, minlength=len(words))
