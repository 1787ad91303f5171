"""A month of heavy traffic on one machine."""
