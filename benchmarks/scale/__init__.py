"""The cost of a month of heavy traffic."""
