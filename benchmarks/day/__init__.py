"""One day, from its log files to a live model: Coclick against a script built from stock tools."""
