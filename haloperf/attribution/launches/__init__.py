"""Comparing two sides that were each launched once or several times."""
