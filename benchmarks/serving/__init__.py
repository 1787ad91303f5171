"""Publishing, lookups and ranking, against stock Feast on the same store."""
