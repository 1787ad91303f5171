"""Coclick's Feast repository. Each home gets a copy that points at its own stores."""
