"""Predicting from a series of runs or logs at several sizes, by laws that are fitted to their times."""
