"""Helpers that know nothing of clicks, tables or models."""
