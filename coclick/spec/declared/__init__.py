"""The tables that a home's declarations add, and the columns that they add to the built-in ones."""
