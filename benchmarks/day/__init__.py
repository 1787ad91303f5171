"""One whole day, from its log files to a live model: Coclick against the same day done the usual way."""
