"""Releases: which one is live, which home owns the store, and the manager that makes every change."""
