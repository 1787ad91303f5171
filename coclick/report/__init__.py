"""The HTML report, and the tables that it shares with `coclick experiment`."""
