"""Samples on disk, and reading them as a stream of encoded chunks."""
