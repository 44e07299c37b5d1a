"""Halo transports and the check of halo values."""
