"""Workloads from users' own timers."""
