"""Checking a machine before an allocation is spent on it."""
