"""What a query term is. Both patterns are RE2, which DuckDB (sessions) and Arrow (model inputs) share."""

# Scripts written without spaces, where each character is a term.
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
SEPARATORS = r"[^\p{L}\p{M}\p{N}]+"
