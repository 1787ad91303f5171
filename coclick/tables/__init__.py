"""Building the tables of sql/tables/ from the logs, and querying the lake."""
