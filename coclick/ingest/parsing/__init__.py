"""Turning cells of text into typed rows, numbers and times."""
