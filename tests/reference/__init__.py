"""Slow, plain statements of what the fast code must compute."""
