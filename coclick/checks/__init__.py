"""The gates that a day passes, judged by Great Expectations."""
