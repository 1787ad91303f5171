"""Releases: what is live, whose store it is in, and the one manager that changes either."""
