"""Plots. Each function draws on an Axes and leaves matplotlib's global settings alone."""
