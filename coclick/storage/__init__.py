"""Where state is kept: the Parquet lake, and the ledger that says which of its files are current."""
