"""Launching every case of a sweep file."""
