"""Reading the live release: feature lookups and ranking. It needs no lake, DuckDB or Feast."""
